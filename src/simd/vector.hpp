// What kernels include: the layer for this instruction set, and what is built on any layer.
#pragma once

#include <utility>

#if defined(__AVX512F__)
#include "simd/avx512.hpp"
#elif defined(__AVX2__)
#include "simd/avx2.hpp"
#elif defined(TILERY_NEON)
#include "simd/neon_products.hpp"
#else
#include "simd/portable.hpp"
#endif

namespace tilery::TILERY_ISA {

#if !defined(__AVX512F__) && !defined(TILERY_NEON)
// The first `bytes` bytes, fewer than a V has, then zeros. No other memory is touched.
template <class V>
TILERY_INLINE V load_part(const void* from, int64_t bytes) {
  V value{};
  std::memcpy(&value, from, bytes);
  return value;
}

template <class V>
TILERY_INLINE void store_part(void* to, V value, int64_t bytes) {
  std::memcpy(to, &value, bytes);
}

// Lanes of `low` and `high` laid end to end. Places wrap around.
TILERY_INLINE I64 pick(I64 low, I64 high, I64 places) {
  constexpr int kCount = kVectorBytes / 8;
  int64_t both[2 * kCount];
  store(both, low);
  store(both + kCount, high);
  I64 picked{};
  TILERY_UNROLL
  for (int lane = 0; lane < kCount; ++lane) picked[lane] = both[places[lane] & (2 * kCount - 1)];
  return picked;
}
#endif

#ifndef __AVX512F__
// Each gives a bit for every lane.
TILERY_INLINE uint32_t lanes_where(I64 condition) {
#ifdef __AVX2__
  return _mm256_movemask_pd(bits_as<__m256d>(condition));
#else
  return (condition[0] & 1) | (condition[1] & 2);
#endif
}
TILERY_INLINE uint32_t lanes_below(I64 a, I64 b) { return lanes_where(a < b); }
TILERY_INLINE uint32_t lanes_equal(I64 a, I64 b) { return lanes_where(a == b); }

// Stores the chosen lanes side by side, and returns their number. May write a whole vector.
TILERY_INLINE int64_t compress_store(void* to, I64 values, uint32_t lanes) {
  int64_t count = 0;
  TILERY_UNROLL
  for (int lane = 0; lane < kVectorBytes / 8; ++lane) {
    // NOLINTNEXTLINE(readability-redundant-casting): it names the width that is stored.
    store(static_cast<int64_t*>(to) + count, int64_t{values[lane]});
    count += lanes >> lane & 1;
  }
  return count;
}
#endif

// A whole vector if `bytes` are enough for one, else that part of it.
template <class V>
TILERY_INLINE V load_up_to(const void* from, int64_t bytes) {
  return bytes >= int64_t{sizeof(V)} ? load<V>(from) : load_part<V>(from, bytes);
}

template <class V>
TILERY_INLINE void store_up_to(void* to, V value, int64_t bytes) {
  if (bytes >= int64_t{sizeof(V)}) return store(to, value);
  store_part(to, value, bytes);
}

template <class V, class Scalar>
TILERY_INLINE V splat(Scalar value) {
  return value - V{};  // Subtracting zero, unlike adding it, changes no float.
}

#ifndef TILERY_NEON
// The 32-bit word at `from`, as the operand of a product with every lane of a V.
template <class V>
TILERY_INLINE V broadcast(const void* from) {
  return bits_as<V>(splat<U32>(load<uint32_t>(from)));
}
#endif

template <class V>
inline constexpr int kLanesOf = sizeof(V) / sizeof(V{}[0]);

TILERY_INLINE I32 lane_numbers() {
  I32 numbers{};
  for (int lane = 0; lane < kLanes; ++lane) numbers[lane] = lane;
  return numbers;
}

TILERY_INLINE U8 byte_numbers() { return bits_as<U8>(lane_numbers() * 0x04040404 + 0x03020100); }

// Lane i of the result is lane Pick{}(i, lanes) of `a` and `b` laid end to end.
template <class Pick, class V, int... kLane>
TILERY_INLINE V shuffle(V a, V b, std::integer_sequence<int, kLane...> /*lanes*/) {
  return __builtin_shufflevector(a, b, Pick{}(kLane, kLanesOf<V>)...);
}

template <class V, class Pick>
TILERY_INLINE V shuffle(V a, V b, Pick /*pick*/) {
  return shuffle<Pick>(a, b, std::make_integer_sequence<int, kLanesOf<V>>{});
}

// a0 b0 a1 b1 ..., from the first halves (kHalf = 0) or the second (1).
template <int kHalf, class V>
TILERY_INLINE V zip(V a, V b) {
  return shuffle(a, b, [](int i, int n) { return kHalf * n / 2 + i / 2 + i % 2 * n; });
}

// zip() within each block of 16 bytes, which is cheaper.
template <int kHalf, class V>
TILERY_INLINE V zip_blocks(V a, V b) {
  return shuffle(a, b, [](int i, int n) {
    const int block = n * 16 / kVectorBytes;
    return i / block * block + kHalf * block / 2 + i % block / 2 + i % 2 * n;
  });
}

template <int kStride, class V>
TILERY_INLINE V swap_lanes(V values) {
  return shuffle(values, values, [](int i, int) { return i ^ kStride; });
}

// Transposes each 2 x 2 block whose corners are kStride lanes apart.
template <int kStride>
TILERY_INLINE void exchange(F32& a, F32& b) {
  const F32 first = shuffle(a, b, [](int i, int n) { return i & kStride ? n + i - kStride : i; });
  b = shuffle(a, b, [](int i, int n) { return i & kStride ? n + i : i + kStride; });
  a = first;
}

template <int kStride = 1>
TILERY_INLINE void transpose(F32 (&rows)[kLanes]) {
  if constexpr (kStride < kLanes) {
    TILERY_UNROLL
    for (int i = 0; i < kLanes; ++i) {
      if ((i & kStride) == 0) exchange<kStride>(rows[i], rows[i + kStride]);
    }
    transpose<2 * kStride>(rows);
  }
}

// Halves the lanes that a sum is spread over, and so makes one vector of two. Each of these
// shuffles is one instruction that leaves its operands whole.
template <int kLevel, class V>
TILERY_INLINE V fold_pair(V a, V b) {
  if constexpr (kLevel == 1) {
    return zip_blocks<0>(a, b) + zip_blocks<1>(a, b);
  } else if constexpr (kLevel == 2) {
    return shuffle(a, b, [](int i, int n) { return i / 4 * 4 + i % 2 + i / 2 % 2 * n; }) +
           shuffle(a, b, [](int i, int n) { return i / 4 * 4 + i % 2 + i / 2 % 2 * n + 2; });
  } else {
    return shuffle(a, b, [](int i, int) { return i / 4 * 8 + i % 4; }) +
           shuffle(a, b, [](int i, int) { return i / 4 * 8 + i % 4 + 4; });
  }
}

// Makes one vector of kCount, each of which holds kSums sums so far. Once that makes kLanes, lane i
// holds the i-th sum whole.
template <int kSums, int kCount, class V>
TILERY_INLINE V fold_vectors(const V* vectors) {
  if constexpr (kCount == 1) {
    return *vectors;
  } else {
    return fold_pair<kSums * kCount / 2>(fold_vectors<kSums, kCount / 2>(vectors),
                                         fold_vectors<kSums, kCount / 2>(vectors + kCount / 2));
  }
}

// Combines the lanes that are equal modulo kPeriod, and leaves the result in each of them.
template <int kPeriod, class V, class Combine>
TILERY_INLINE V reduce_lanes(V values, Combine combine) {
  if constexpr (kPeriod < kLanes) {
    return reduce_lanes<2 * kPeriod>(combine(values, swap_lanes<kPeriod>(values)), combine);
  } else {
    return values;
  }
}

// Into L2, which can have more misses outstanding than L1.
TILERY_INLINE void prefetch(const void* from, int64_t bytes) {
  for (int64_t at = 0; at < bytes; at += kLineBytes) {
    __builtin_prefetch(static_cast<const char*>(from) + at, 0, 2);
  }
}

// Calls visit(r, v) for each register of a tile.
template <int kRows, int kVectors, class Visit>
TILERY_INLINE void for_each_register(const Visit& visit) {
  TILERY_UNROLL
  for (int r = 0; r < kRows; ++r) {
    TILERY_UNROLL
    for (int v = 0; v < kVectors; ++v) visit(r, v);
  }
}

// Hides a value from the optimiser. Left alone, it regroups integer sums until they spill.
template <class V>
TILERY_INLINE void keep_in_register(V& vector) {
  V copy = vector;  // Naming an element of an array here would keep the array in memory.
#ifdef __x86_64__
  asm volatile("" : "+v"(copy));
#else
  asm volatile("" : "+w"(copy));
#endif
  vector = copy;
}

// multiply_add(), in the register that holds `sums`. With a tile that needs all 16, g++ would
// otherwise move sums from one to another until some spill.
TILERY_INLINE F32 add_product(F32 sums, F32 a, F32 b) {
#if defined(__AVX2__) && !defined(__AVX512F__)
  asm volatile("vfmadd231ps %2, %1, %0" : "+x"(sums) : "x"(a), "x"(b));
  return sums;
#else
  return multiply_add(a, b, sums);
#endif
}

#ifdef __AVX512VNNI__
// The same for dot_bytes(). g++ would copy up to 7 of a tile's 24 sums at every step.
inline constexpr bool kAddsBytesInPlace = true;
TILERY_INLINE U32 add_bytes(U32 sums, U8 unsigned_bytes, U8 signed_bytes) {
  asm volatile("vpdpbusd %2, %1, %0" : "+v"(sums) : "v"(unsigned_bytes), "v"(signed_bytes));
  return sums;
}
#else
inline constexpr bool kAddsBytesInPlace = false;
#endif

// The same pointer, but the optimiser no longer knows it, and so keeps no copy of what it points
// to.
template <class T>
TILERY_INLINE T* untracked(T* pointer) {
  asm volatile("" : "+r"(pointer));
  return pointer;
}

// Calls visit.operator()<count>(), so that a count from 1 to kMost can size an array of registers.
template <int kMost, class Visit>
TILERY_INLINE void with_count(int64_t count, const Visit& visit) {
  if constexpr (kMost > 1) {
    if (count < kMost) return with_count<kMost - 1>(count, visit);
  }
  visit.template operator()<kMost>();
}

}  // namespace tilery::TILERY_ISA
