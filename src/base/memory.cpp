#include "base/memory.hpp"

#include <sys/mman.h>
#include <unistd.h>

#include <cstdlib>
#include <utility>

#include "base/text.hpp"

namespace tilery {
namespace {

constexpr int64_t kHugePageBytes = int64_t{2} << 20;

thread_local Storage<std::byte> idle_workspace;

std::span<std::byte> whole_pages(void* data, int64_t bytes, int64_t page_bytes) {
  const auto address = static_cast<int64_t>(reinterpret_cast<intptr_t>(data));
  const int64_t skipped = lesser(round_up(address, page_bytes) - address, bytes);
  return {static_cast<std::byte*>(data) + skipped,
          static_cast<size_t>(round_down(bytes - skipped, page_bytes))};
}

// The memory stays ours, and reads as zeros.
void give_pages_back(void* data, int64_t bytes) {
  const std::span<std::byte> pages = whole_pages(data, bytes, getpagesize());
  madvise(pages.data(), pages.size(), MADV_DONTNEED);
}

}  // namespace

void* allocate_aligned(int64_t bytes) {
  void* data = nullptr;
  if (posix_memalign(&data, kLineBytes, greater(bytes, 1)) != 0) {
    throw OutOfMemory(concat("memory: cannot allocate ", bytes, " bytes"));
  }
  advise_huge_pages(data, bytes);
  return data;
}

void free_aligned(void* data, int64_t bytes) noexcept {
  // malloc would keep blocks of up to 32 MiB resident, however many there are.
  if (bytes >= 2 * kHugePageBytes) give_pages_back(data, bytes);
  std::free(data);
}

void advise_huge_pages(void* data, int64_t bytes) {
  const std::span<std::byte> pages = whole_pages(data, bytes, kHugePageBytes);
  // Only advice: where the system declines, the pages are small and all else is the same.
  if (!pages.empty()) madvise(pages.data(), pages.size(), MADV_HUGEPAGE);
}

ThreadWorkspace::ThreadWorkspace() : memory_(std::exchange(idle_workspace, {})) {}

ThreadWorkspace::~ThreadWorkspace() {
  if (memory_.size() <= idle_workspace.size()) return;
  if (most_taken_ > kKeptBytes) {
    give_pages_back(memory_.data() + kKeptBytes, memory_.size() - kKeptBytes);
  }
  idle_workspace = std::move(memory_);
}

std::span<std::byte> ThreadWorkspace::take(int64_t bytes) {
  if (memory_.size() < bytes) {
    memory_ = {};  // First, so that the two are never held together.
    memory_ = Storage<std::byte>(bytes);
  }
  most_taken_ = greater(most_taken_, bytes);
  return {memory_.data(), static_cast<size_t>(bytes)};
}

}  // namespace tilery
