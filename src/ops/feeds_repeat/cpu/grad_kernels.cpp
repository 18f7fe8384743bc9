// sums[row] = the sum of that row's copies, which lie one after another.
#include "base/allow_interrupt.hpp"
#include "ops/feeds_repeat/cpu/kernels.hpp"
#include "simd/floats.hpp"

namespace tilery::ops::feeds_repeat {

using namespace TILERY_ISA;

namespace {

// kCount sums side by side. value(copy, i) gives a term of the i-th.
template <int kCount, class Sum, class Value>
TILERY_INLINE void add_in_chunks(Sum (&totals)[kCount], int64_t copies, const Value& value) {
  for (int64_t first = 0; first < copies; first += kChunkCopies) {
    if (first > 0) allow_interrupt();
    Sum sums[kCount] = {};
    for (int64_t copy = first; copy < lesser(first + kChunkCopies, copies); ++copy) {
      TILERY_UNROLL
      for (int i = 0; i < kCount; ++i) sums[i] += value(copy, i);
    }
    TILERY_UNROLL
    for (int i = 0; i < kCount; ++i) totals[i] += sums[i];
  }
}

template <int kVectors, class T>
TILERY_INLINE void add_vectors(const T* from, int64_t stride, int64_t copies, int64_t left, T* to) {
  F32 totals[kVectors] = {};
  add_in_chunks(totals, copies, [&](int64_t copy, int v) TILERY_INLINE_LAMBDA {
    return load_floats(from + copy * stride + v * kLanes, left);
  });
  TILERY_UNROLL
  for (int v = 0; v < kVectors; ++v) store_floats(to + v * kLanes, totals[v], left);
}

template <class T>
TILERY_INLINE void add_row(const T* from, int64_t stride, int64_t copies, int64_t elements, T* to) {
  constexpr int kVectors = 4;
  int64_t at = 0;
  if constexpr (!std::is_same_v<T, double>) {
    for (; at + kVectors * kLanes <= elements; at += kVectors * kLanes)
      add_vectors<kVectors>(from + at, stride, copies, kLanes, to + at);
    for (; at + kLanes <= elements; at += kLanes)
      add_vectors<1>(from + at, stride, copies, kLanes, to + at);
  }
  if constexpr (std::is_floating_point_v<T>) {
    for (; at < elements; ++at) {
      T total[1] = {};
      add_in_chunks(total, copies, [&](int64_t copy, int) TILERY_INLINE_LAMBDA {
        return from[copy * stride + at];
      });
      to[at] = total[0];
    }
  } else if (at < elements) {
    add_vectors<1>(from + at, stride, copies, elements - at, to + at);
  }
}

void add_up(const GradJob& job) {
  const auto add_rows = [&]<class T>(T) {
    const T* from = static_cast<const T*>(job.copies);
    T* to = static_cast<T*>(job.sums);
    for (int64_t row = job.rows.begin; row < job.rows.end; ++row, to += job.sum_stride) {
      if (row % 1024 == 0) allow_interrupt();
      const int64_t at = row * job.repeat_stride;
      const int64_t copies = job.wide_repeats ? static_cast<const int64_t*>(job.repeats)[at]
                                              : static_cast<const int32_t*>(job.repeats)[at];
      add_row(from, job.copy_stride, copies, job.elements, to);
      from += copies * job.copy_stride;
    }
  };
  if (job.dtype == DType::float64) return add_rows(double{});
  with_float_type(job.dtype, add_rows);
}

constexpr GradEntries kEntries{add_up};

}  // namespace
}  // namespace tilery::ops::feeds_repeat

namespace tilery {

template <>
const ops::feeds_repeat::GradEntries&
entries_in<ops::feeds_repeat::GradEntries, TILERY_ISA::kIsa>() {
  return ops::feeds_repeat::kEntries;
}

}  // namespace tilery
