#include "base/memory.hpp"

#include <sys/mman.h>

#include <utility>

#include "base/text.hpp"

namespace tilery {
namespace {

constexpr int64_t kHugePageBytes = int64_t{2} << 20;

thread_local Storage<std::byte> idle_workspace;

}  // namespace

void* allocate_aligned(int64_t bytes) {
  void* data = nullptr;
  if (posix_memalign(&data, kLineBytes, greater(bytes, 1)) != 0) {
    throw OutOfMemory(concat("memory: cannot allocate ", bytes, " bytes"));
  }
  advise_huge_pages(data, bytes);
  return data;
}

void advise_huge_pages(void* data, int64_t bytes) {
  const auto address = static_cast<int64_t>(reinterpret_cast<intptr_t>(data));
  const int64_t skipped = round_up(address, kHugePageBytes) - address;
  if (bytes - skipped < kHugePageBytes) return;
  // Only advice: where the system declines, the pages are small and all else is the same.
  madvise(static_cast<char*>(data) + skipped, round_down(bytes - skipped, kHugePageBytes),
          MADV_HUGEPAGE);
}

ThreadWorkspace::ThreadWorkspace() : memory_(std::exchange(idle_workspace, {})) {}

ThreadWorkspace::~ThreadWorkspace() {
  if (memory_.size() > idle_workspace.size()) idle_workspace = std::move(memory_);
}

std::span<std::byte> ThreadWorkspace::take(int64_t bytes) {
  if (memory_.size() < bytes) memory_ = Storage<std::byte>(bytes);
  return {memory_.data(), static_cast<size_t>(bytes)};
}

}  // namespace tilery
