// The shim's one GPU, whose memory is the host's and whose stream runs each step at once.
#include <algorithm>
#include <cstring>
#include <numeric>
#include <vector>

#include "base/math.hpp"
#include "gpu/faults.hpp"
#include "gpu/sort.hpp"

namespace tilery {

int gpu_count() { return 1; }

namespace gpu {

// NOLINTNEXTLINE(modernize-use-string-view): the real runtime builds its answer.
std::string why_no_gpu() { return {}; }

// The least shared memory of any card. With two multiprocessors, small problems take large blocks.
Target describe_device(int /*device*/) {
  Target target = find_target("RTX4090");
  target.cores = target.vector_cores = 2;
  return target;
}

void* make_current(int /*device*/) { return nullptr; }
void restore_context(void* /*context*/) noexcept {}
void note_use(const Queue& /*queue*/) noexcept {}
void wait_for_device(int /*device*/) noexcept {}

std::shared_ptr<void> allocate(const Queue& /*queue*/, int64_t bytes, Lifetime /*lifetime*/) {
  auto memory = std::make_shared<std::vector<std::byte>>(bytes, std::byte{0xff});
  return {memory, memory->data()};
}

void copy(const Queue& /*queue*/, void* to, const void* from, int64_t bytes) {
  std::copy_n(static_cast<const std::byte*>(from), bytes, static_cast<std::byte*>(to));
}

void wait(const Queue& /*queue*/) {}

void* allocate_mapped(int64_t bytes) {
  static std::array<Fault, 64> memory;
  return bytes <= int64_t{sizeof memory} ? memory.data() : nullptr;
}

void sort_pairs(const Queue& /*queue*/, const uint64_t* keys, const int32_t* values, int32_t count,
                int bits, uint64_t* sorted, int32_t* sorted_values) {
  std::vector<int32_t> order(count);
  std::iota(order.begin(), order.end(), 0);
  std::ranges::sort(order, {}, [&](int32_t i) { return std::pair(keys[i] << (64 - bits), i); });
  for (int32_t i = 0; i < count; ++i) {
    sorted[i] = keys[order[i]];
    if (values != nullptr) sorted_values[i] = values[order[i]];
  }
}

void sort_keys(const Queue& queue, const uint64_t* keys, int32_t count, int bits,
               uint64_t* sorted) {
  sort_pairs(queue, keys, nullptr, count, bits, sorted, nullptr);
}

void drop_repeats(const Queue& /*queue*/, const uint64_t* keys, int32_t count, uint64_t* kept,
                  int32_t* kept_count) {
  *kept_count = static_cast<int32_t>(std::unique_copy(keys, keys + count, kept) - kept);
}

void add_up_in_place(const Queue& /*queue*/, int64_t* values, int64_t count, void* scratch) {
  std::memset(scratch, 0, scan_scratch_bytes(count));
  std::partial_sum(values, values + count, values,
                   [](int64_t a, int64_t b) { return saturating_add(a, b); });
}

}  // namespace gpu
}  // namespace tilery
