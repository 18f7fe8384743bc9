// Integer arithmetic for sizes. Kernels use these too, and always_inline keeps a copy compiled
// for one instruction set from being the one that the linker hands to another.
#pragma once

#include <cstdint>
#include <limits>

#define TILERY_INLINE [[gnu::always_inline]] inline

// For what both CPU and CUDA kernels call.
#ifdef __CUDACC__
#define TILERY_IN_KERNELS __device__ __forceinline__
#else
#define TILERY_IN_KERNELS TILERY_INLINE
#endif

namespace tilery {

inline constexpr int64_t kInt32Max = std::numeric_limits<int32_t>::max();
inline constexpr int64_t kInt64Max = std::numeric_limits<int64_t>::max();
inline constexpr int64_t kLineBytes = 64;  // A cache line, and the widest vector.

TILERY_INLINE constexpr int64_t lesser(int64_t a, int64_t b) { return a < b ? a : b; }
TILERY_INLINE constexpr int64_t greater(int64_t a, int64_t b) { return a > b ? a : b; }

// Unlike std::clamp, defined for low > high: `high` wins.
TILERY_INLINE constexpr int64_t clamp(int64_t value, int64_t low, int64_t high) {
  return lesser(greater(value, low), high);
}

// For n >= 0 and step >= 1.
TILERY_INLINE constexpr int64_t ceil_div(int64_t n, int64_t step) {
  return n / step + (n % step != 0 ? 1 : 0);
}
TILERY_INLINE constexpr int64_t round_up(int64_t n, int64_t step) {
  return ceil_div(n, step) * step;
}
TILERY_INLINE constexpr int64_t round_down(int64_t n, int64_t step) { return n - n % step; }

// For sizes, which are never negative. A result that sticks at kInt64Max fails any limit.
TILERY_INLINE constexpr int64_t saturating_add(int64_t a, int64_t b) {
  int64_t sum = 0;
  return __builtin_add_overflow(a, b, &sum) ? kInt64Max : sum;
}

template <class... Factors>
TILERY_INLINE constexpr int64_t saturating_product(int64_t a, Factors... factors) {
  ((a = __builtin_mul_overflow(a, static_cast<int64_t>(factors), &a) ? kInt64Max : a), ...);
  return a;
}

struct Range {
  int64_t begin = 0;
  int64_t end = 0;

  TILERY_INLINE constexpr int64_t size() const { return end - begin; }
  TILERY_INLINE constexpr bool empty() const { return end <= begin; }
  TILERY_INLINE constexpr bool contains(int64_t i) const { return begin <= i && i < end; }
  TILERY_INLINE constexpr Range intersect(Range other) const {
    return {greater(begin, other.begin), lesser(end, other.end)};
  }
  constexpr bool operator==(const Range&) const = default;
};

// Part `part` of `count` items dealt to `parts` takers. The first takers get the odd ones.
constexpr Range even_share(int64_t count, int64_t parts, int64_t part) {
  const int64_t begin = part * (count / parts) + lesser(part, count % parts);
  return {begin, begin + count / parts + (part < count % parts ? 1 : 0)};
}

}  // namespace tilery
