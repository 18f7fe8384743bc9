// The register tile of a float matrix product, and the packing of its right operand.
//
// Operands are made of 32-bit words. A word is one float32 or, where the CPU multiplies bfloat16
// pairs, two elements that are neighbours along the summed axis.
#pragma once

#include "simd/floats.hpp"

namespace tilery::TILERY_ISA {

template <class T>
inline constexpr bool kInPairs = kHasPairDot && std::is_same_v<T, BFloat16>;

template <class T>
inline constexpr int64_t kPerWord = kInPairs<T> ? 2 : 1;

// One vector of words from the next `count` elements, or as many as fill it. The rest are zero.
template <class T>
TILERY_INLINE F32 load_words(const T* from, int64_t count) {
  if constexpr (kInPairs<T>) return load_up_to<F32>(from, count * 2);
  return load_floats(from, count);
}

// Writes whole vectors, so `to` needs room for `count` elements rounded up to one.
template <class T>
TILERY_INLINE void copy_as_words(float* to, const T* from, int64_t count) {
  for (int64_t i = 0; i < count; i += kLanes * kPerWord<T>, to += kLanes) {
    store(to, load_words(from + i, count - i));
  }
}

// to[word * stride + r] = that word of row(r), for r below kLanes. Rows from `rows` on are zero.
// Writes a multiple of kLanes words.
template <class T, class Row>
TILERY_INLINE void pack_transposed(float* to, int64_t stride, const Row& row, int64_t rows,
                                   int64_t count) {
  const T* from[kLanes] = {};
  for (int r = 0; r < lesser(rows, kLanes); ++r) from[r] = row(r);
  for (int64_t i = 0; i < count; i += kLanes * kPerWord<T>) {
    F32 block[kLanes];
    TILERY_UNROLL
    for (int r = 0; r < kLanes; ++r)
      block[r] = r < rows ? load_words(from[r] + i, count - i) : F32{};
    transpose(block);
    TILERY_UNROLL
    for (const F32 words : block) {
      store(to, words);
      to += stride;
    }
  }
}

template <bool kPairs, class Word, class V>
TILERY_INLINE V multiply_words(Word a, V b, V sums) {
  if constexpr (kPairs) {
    return dot_pairs(a, b, sums);
  } else {
    return multiply_add(a, b, sums);
  }
}

// sums[r][v] += left(r, k) * right[k * right_stride + v * kLanes ...], for k below `depth`.
// `left` gives the address of a word, which is broadcast; so it may have any layout.
template <bool kPairs, int kRows, int kVectors, class Left>
TILERY_INLINE void multiply_tile(F32 (&sums)[kRows][kVectors], const Left& left, const float* right,
                                 int64_t right_stride, int64_t depth) {
  _Pragma("GCC unroll 2") for (int64_t k = 0; k < depth; ++k, right += right_stride) {
    F32 columns[kVectors];
    TILERY_UNROLL
    for (int v = 0; v < kVectors; ++v) columns[v] = load<F32>(right + v * kLanes);
    TILERY_UNROLL
    for (int r = 0; r < kRows; ++r) {
      const auto word = broadcast<F32>(left(r, k));
      TILERY_UNROLL
      for (int v = 0; v < kVectors; ++v) {
        sums[r][v] = multiply_words<kPairs>(word, columns[v], sums[r][v]);
      }
    }
  }
}

}  // namespace tilery::TILERY_ISA
