// What kernels of every operator share.
#pragma once

#ifdef __CUDACC__
#include "gpu/cuda/primitives.cuh"
#define TILERY_PRAGMA(text) _Pragma(#text)
#else
#include "shim.hpp"
#define TILERY_PRAGMA(text)
#endif

#define TILERY_UNROLL TILERY_PRAGMA(unroll)
#define TILERY_UNROLL_BY(count) TILERY_PRAGMA(unroll count)

#include <cmath>

#include "base/text.hpp"
#include "gpu/faults.hpp"

namespace tilery::gpu {

inline constexpr int kWarp = 32;
inline constexpr unsigned kAllLanes = ~0U;

// The widest load or store.
struct alignas(16) Chunk {
  uint32_t cells[4];
};

TILERY_DEVICE int thread_index() { return static_cast<int>(threadIdx.x); }
TILERY_DEVICE int lane_index() { return thread_index() % kWarp; }
TILERY_DEVICE int warp_index() { return thread_index() / kWarp; }

struct Grid {
  int64_t blocks = 0;
  int threads = 0;
  int64_t shared_bytes = 0;
  // The kernel may start before the last one has ended, and so must call wait_for_last_kernel().
  bool starts_early = false;
};

template <class Job>
void launch(const Queue& queue, void (*kernel)(Job), const Grid& grid, const Job& job) {
  static_assert(sizeof(Job) <= 4096,
                "before CUDA 12.1, that is all that a kernel's arguments may take");
  require(grid.blocks <= kInt32Max, "CUDA: the problem needs ", grid.blocks,
          " thread blocks, but the limit is 2^31 - 1");
  if (grid.blocks == 0) return;
  start(queue, kernel, static_cast<int>(grid.blocks), grid.threads,
        static_cast<int>(grid.shared_bytes), grid.starts_early, job);
}

template <class Body>
struct Loop {
  Body body;
  int64_t count;
};

template <class Body>
__global__ void run_loop(const __grid_constant__ Loop<Body> loop) {
  for (int64_t i = int64_t{blockIdx.x} * blockDim.x + threadIdx.x; i < loop.count;
       i += int64_t{gridDim.x} * blockDim.x) {
    loop.body(i);
  }
}

// Calls body(i) for each i below `count`, in any order. For the small jobs around a real kernel.
template <class Body>
void for_each(const Queue& queue, int64_t count, const Body& body) {
  constexpr int kThreads = 128;
  launch(queue, run_loop<Body>, {lesser(ceil_div(count, kThreads), 1 << 16), kThreads},
         Loop<Body>{body, count});
}

template <class T>
struct Fill {
  T* to;
  T value;
  TILERY_DEVICE void operator()(int64_t i) const { to[i] = value; }
};

// Divides numbers below 2^31 with a multiply and a shift.
class Divisor {
 public:
  Divisor() = default;
  explicit Divisor(int64_t value) : value_(static_cast<int>(clamp(value, 1, kInt32Max))) {
    while (int64_t{1} << (shift_ - 31) < value_) ++shift_;
    factor_ = static_cast<uint32_t>((uint64_t{1} << shift_) / value_ + 1);
  }

  constexpr int value() const { return value_; }
  constexpr int quotient(int n) const {
    return static_cast<int>(uint64_t{static_cast<uint32_t>(n)} * factor_ >> shift_);
  }
  constexpr int remainder(int n) const { return n - quotient(n) * value_; }

 private:
  int value_ = 1;
  int shift_ = 31;
  uint32_t factor_ = 1U << 31;
};

// The first i in [begin, end) for which `holds`, given that it holds from there on; else `end`.
template <class Index, class Holds>
TILERY_DEVICE Index first_where(Index begin, Index end, const Holds& holds) {
  while (begin < end) {
    const Index middle = begin + (end - begin) / 2;
    if (holds(middle)) {
      end = middle;
    } else {
      begin = middle + 1;
    }
  }
  return begin;
}

// The same, by a whole warp. It looks in 32 places at once, because each round waits for memory.
template <class Index, class Holds>
TILERY_DEVICE Index first_where_together(Index begin, Index end, const Holds& holds) {
  while (begin < end) {
    const Index step = (end - begin - 1) / kWarp + 1;
    const Index probe = begin + (lane_index() + 1) * step - 1;
    begin += step * __popc(__ballot_sync(kAllLanes, probe < end && !holds(probe)));
    end = static_cast<Index>(lesser(end, begin + step - 1));
  }
  return begin;
}

// The sum of the values of this thread and those before it. `room` holds one for each thread, and
// is left holding these sums.
template <class T>
TILERY_DEVICE T scan_block(T value, T* room) {
  const int thread = thread_index();
  __syncthreads();
  room[thread] = value;
  for (int step = 1; step < static_cast<int>(blockDim.x); step *= 2) {
    __syncthreads();
    if (thread >= step) value = room[thread - step] + value;
    __syncthreads();
    room[thread] = value;
  }
  __syncthreads();
  return value;
}

TILERY_DEVICE void raise(Fault* slot, int64_t value, int64_t row = 0, int64_t column = 0) {
  // One store, so that the reports of two threads cannot mix.
  const Fault fault{value, static_cast<int32_t>(lesser(row, kInt32Max - 1)) + 1,
                    static_cast<int32_t>(column)};
  store_whole(slot, fault);
}

}  // namespace tilery::gpu
