#include "ops/dispatch_layout/cpu/move_kernels.hpp"

#include "simd/floats.hpp"

namespace tilery::ops::dispatch_layout {

using namespace TILERY_ISA;

namespace {

// Rows of one group follow each other, so running past the end of one prefetches the next.
constexpr int64_t kAheadBytes = 1024;

// Memory takes whole, aligned lines fastest, and streaming stores take nothing else.
TILERY_INLINE void copy_row(std::byte* to, const std::byte* from, int64_t bytes, bool streaming) {
  const int64_t head =
      lesser(static_cast<int64_t>(-reinterpret_cast<uintptr_t>(to) % kLineBytes), bytes);
  const int64_t end = head + round_down(bytes - head, kLineBytes);
  if (head > 0) std::memcpy(to, from, head);
  for (int64_t line = head; line < end; line += kLineBytes) {
    prefetch(from + line + 2 * kAheadBytes, 1);
    if (!streaming) __builtin_prefetch(to + line + 2 * kAheadBytes, 1);
    TILERY_UNROLL
    for (int64_t at = line; at < line + kLineBytes; at += kVectorBytes) {
      streaming ? stream(to + at, load<U8>(from + at)) : store(to + at, load<U8>(from + at));
    }
  }
  if (end < bytes) std::memcpy(to + end, from + end, bytes - end);
}

template <int kVectors, class T>
TILERY_INLINE void add_columns(const Term* terms, int64_t count, int64_t first, int64_t left,
                               T* to) {
  F32 sums[kVectors] = {};
  for (const Term* term = terms; term < terms + count; ++term) {
    const T* from = reinterpret_cast<const T*>(term->row) + first;
    prefetch(term->row + first * sizeof(T) + kAheadBytes, kVectors * kLanes * sizeof(T));
    TILERY_UNROLL
    for (int v = 0; v < kVectors; ++v) {
      sums[v] =
          multiply_add(load_floats(from + v * kLanes, left), splat<F32>(term->weight), sums[v]);
    }
  }
  // NOLINTNEXTLINE(bugprone-sizeof-expression): the distance is given in bytes.
  prefetch(to + first + kAheadBytes / sizeof(T), kVectors * kLanes * sizeof(T));
  TILERY_UNROLL
  for (int v = 0; v < kVectors; ++v) store_floats(to + first + v * kLanes, sums[v], left);
}

void scatter(const ScatterJob& job, Range tokens) {
  for (int64_t token = tokens.begin; token < tokens.end; ++token) {
    for (int64_t i = 0; i < job.width; ++i) {
      const int64_t slot = job.slots[token * job.width + i];
      if (slot >= 0)
        copy_row(job.to + slot * job.to_stride, job.from + token * job.from_stride, job.bytes,
                 job.streaming);
    }
  }
  if (job.streaming) finish_streaming();
}

void add_up(DType dtype, const Term* terms, int64_t count, int64_t size, std::byte* to) {
  constexpr int kVectors = 8;
  constexpr int64_t kColumns = int64_t{kVectors} * kLanes;
  with_float_type(dtype, [&]<class T>(T) {
    T* out = reinterpret_cast<T*>(to);
    int64_t first = 0;
    for (; first + kColumns <= size; first += kColumns)
      add_columns<kVectors>(terms, count, first, kLanes, out);
    for (; first < size; first += kLanes) add_columns<1>(terms, count, first, size - first, out);
  });
}

float dot(DType dtype, const std::byte* left, const std::byte* right, int64_t size) {
  constexpr int kVectors = 4;
  F32 sums[kVectors] = {};
  with_float_type(dtype, [&]<class T>(T) {
    const auto add = [&](F32& sum, int64_t at, int64_t count) TILERY_INLINE_LAMBDA {
      sum = multiply_add(load_floats(reinterpret_cast<const T*>(left) + at, count),
                         load_floats(reinterpret_cast<const T*>(right) + at, count), sum);
    };
    int64_t first = 0;
    for (; first + kVectors * kLanes <= size; first += kVectors * kLanes) {
      TILERY_UNROLL
      for (int v = 0; v < kVectors; ++v) add(sums[v], first + v * kLanes, kLanes);
    }
    for (; first < size; first += kLanes) add(sums[0], first, size - first);
  });
  return reduce_lanes<1>((sums[0] + sums[1]) + (sums[2] + sums[3]),
                         [](F32 a, F32 b) { return a + b; })[0];
}

constexpr MoveEntries kEntries{scatter, add_up, dot};

}  // namespace
}  // namespace tilery::ops::dispatch_layout

namespace tilery {

template <>
const ops::dispatch_layout::MoveEntries&
entries_in<ops::dispatch_layout::MoveEntries, TILERY_ISA::kIsa>() {
  return ops::dispatch_layout::kEntries;
}

}  // namespace tilery
