#include <cub/device/device_radix_sort.cuh>
#include <cub/device/device_scan.cuh>
#include <cub/device/device_select.cuh>

#include "base/math.hpp"
#include "gpu/cuda/status.cuh"
#include "gpu/sort.hpp"

namespace tilery::gpu {
namespace {

// CUB is called twice: once to learn how much scratch it needs.
template <class Call>
void with_scratch(const Queue& queue, std::string_view doing, const Call& call) {
  const auto stream = static_cast<cudaStream_t>(queue.stream);
  size_t bytes = 0;
  require_success(call(nullptr, bytes, stream), doing);
  const std::shared_ptr<void> scratch = allocate(queue, greater(static_cast<int64_t>(bytes), 1));
  require_success(call(scratch.get(), bytes, stream), doing);
}

struct SaturatingAdd {
  __device__ int64_t operator()(int64_t a, int64_t b) const {
    return a > kInt64Max - b ? kInt64Max : a + b;
  }
};

}  // namespace

void sort_keys(const Queue& queue, const uint64_t* keys, int32_t count, int bits,
               uint64_t* sorted) {
  with_scratch(queue, "sort", [&](void* scratch, size_t& bytes, cudaStream_t stream) {
    return cub::DeviceRadixSort::SortKeys(scratch, bytes, keys, sorted, count, 0, bits, stream);
  });
}

void sort_pairs(const Queue& queue, const uint64_t* keys, const int32_t* values, int32_t count,
                int bits, uint64_t* sorted, int32_t* sorted_values) {
  with_scratch(queue, "sort", [&](void* scratch, size_t& bytes, cudaStream_t stream) {
    return cub::DeviceRadixSort::SortPairs(scratch, bytes, keys, sorted, values, sorted_values,
                                           count, 0, bits, stream);
  });
}

void drop_repeats(const Queue& queue, const uint64_t* keys, int32_t count, uint64_t* kept,
                  int32_t* kept_count) {
  with_scratch(queue, "select", [&](void* scratch, size_t& bytes, cudaStream_t stream) {
    return cub::DeviceSelect::Unique(scratch, bytes, keys, kept, kept_count, count, stream);
  });
}

void add_up_in_place(const Queue& queue, int64_t* values, int64_t count, void* scratch) {
  auto bytes = static_cast<size_t>(scan_scratch_bytes(count));
  require_success(cub::DeviceScan::InclusiveScan(scratch, bytes, values, values, SaturatingAdd{},
                                                 count, static_cast<cudaStream_t>(queue.stream)),
                  "scan");
}

}  // namespace tilery::gpu
