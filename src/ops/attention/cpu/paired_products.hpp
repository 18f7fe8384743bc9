// Decode's products by instructions that multiply two 16-bit elements in each lane. For the second
// product, those are the same element of two keys.
#pragma once

#include "ops/attention/cpu/decode_products.hpp"
#include "simd/gemm.hpp"

namespace tilery::TILERY_ISA {

// Replaces a block's weights with pair(first, second) of them: [batch][pair][row] words, where
// pair i holds a batch's keys i and i + kBatch / 2.
template <int kRows, int kBatch, class Pair>
TILERY_INLINE void pair_weights(float* weights, const Pair& pair) {
  constexpr int kHalf = kBatch / 2 * kRows;
  TILERY_UNROLL
  for (int at = 0; at < kDecodeKeys / 2 * kRows; at += kLanes) {
    const float* from = weights + at + round_down(at, kHalf);
    const F32 a = load<F32>(from);
    const F32 b = load<F32>(from + greater(kHalf, kLanes));
    constexpr int kRun = lesser(kHalf, kLanes);
    store(weights + at, pair(shuffle(a, b, [](int i, int) { return i + i / kRun * kRun; }),
                             shuffle(a, b, [](int i, int) { return i + i / kRun * kRun + kRun; })));
  }
}

// Adds the values of the batch at place `first`, from element `j` on. `pairs` are its weights.
template <class Products, int kRows, int kVectors, class From, class Sum>
TILERY_INLINE void add_paired_values(const From& values, int64_t first, int64_t j, int64_t count,
                                     const float* pairs, Sum (&sums)[kRows][kVectors]) {
  using T = typename Products::Element;
  constexpr int kPairs = Products::kValueBatch / 2;
  for (int64_t i = 0; i < kPairs; ++i) {
    const T* rows[2];
    TILERY_UNROLL
    for (int half = 0; half < 2; ++half) {
      const int64_t place = first + i + half * kPairs;
      prefetch_vectors<From>(values.template later<T>(place), j, kVectors);
      rows[half] = values.template now<T>(place) + j;
    }
    TILERY_UNROLL
    for (int v = 0; v < kVectors; v += 2) {
      const I16 a = Products::load_part(rows[0] + v * kLanes, count, 0);
      const I16 b = Products::load_part(rows[1] + v * kLanes, count, 0);
      const I16 both[2] = {zip_blocks<0>(a, b), zip_blocks<1>(a, b)};
      for_each_register<2, kRows>([&](int half, int r) TILERY_INLINE_LAMBDA {
        Sum& sum = sums[r][v + half];
        const U32 weights = splat<U32>(load<uint32_t>(pairs + i * kRows + r));
        sum = Products::add_dots(sum, both[half], bits_as<I16>(weights));
      });
    }
  }
}

struct PairedOrder {
  using Operand = I16;
  static constexpr int kParts = 1;
  static constexpr int kSumRegisters = kRegisters / 2;

  // zip_blocks() has dealt the elements out four at a time.
  TILERY_INLINE static void store_in_order(float* to, F32 first, F32 second) {
    store(to,
          shuffle(first, second, [](int i, int n) { return i / 4 % 2 * n + i / 8 * 4 + i % 4; }));
    store(to + kLanes, shuffle(first, second, [](int i, int n) {
            return (i + n) / 4 % 2 * n + (i + n) / 8 * 4 + i % 4;
          }));
  }
};

// For bfloat16, where the CPU multiplies it. Weights are rounded to it, as in prefill.
template <int kRows>
struct BFloat16Products : PairedOrder {
  using Element = BFloat16;
  using Dot = F32;
  using Staged = BFloat16Products;
  static constexpr int kValueBatch = kStretches;

  static float load_query(const Job& job, const void* from, float* to) {
    for (int64_t d = 0; d < job.head_dim; d += kStep) {
      store(to + d * kRows, load_part(static_cast<const BFloat16*>(from) + d, job.head_dim - d, 0));
    }
    return 1;
  }

  TILERY_INLINE static void prepare_weights(float* weights) {
    pair_weights<kRows, kValueBatch>(weights, round_into_pairs);
  }

  template <int kPlaces, class From>
  TILERY_INLINE static void add_values(const From& values, int64_t size, const float* weights,
                                       int64_t first, float* stored) {
    for_each_piece<kValueSteps<kRows>, From>(
        size, [&]<int kSteps>(int64_t j, int64_t count) TILERY_INLINE_LAMBDA {
          update_sums<kRows, 0, 2 * kSteps>(
              stored + j * kRows, [&](auto& sums) TILERY_INLINE_LAMBDA {
                for (int64_t place = 0; place < kPlaces; place += kValueBatch) {
                  add_paired_values<BFloat16Products>(values, place, j, count,
                                                      weights + (first + place) / 2 * kRows, sums);
                }
              });
        });
  }

  TILERY_INLINE static I16 load_part(const BFloat16* from, int64_t count, int /*part*/) {
    return load_up_to<I16>(from, 2 * count);
  }

  TILERY_INLINE static F32 add_dots(F32 sums, I16 a, I16 b) {
    return multiply_words<kHasPairDot>(bits_as<F32>(a), bits_as<F32>(b), sums);
  }
};

// In 16-bit integers, for an int8 cache and 16-bit queries: widening bytes to floats would cost
// more than the smaller cache saves. A row's query, and its weights for a block, are rounded to 15
// bits below their largest, which is far finer than the result is.
template <int kRows, class T = int8_t>
struct IntegerProducts : PairedOrder {
  using Element = T;
  using Dot = I32;
  using Staged = IntegerProducts<kRows, int16_t>;
  // Each batch's sums are converted to floats, so there are few.
  static constexpr int kValueBatch = 2 * kStretches;

  static float load_query(const Job& job, const void* from, float* to) {
    float unit = 0;
    with_float_type(job.dtype, [&]<class Q>(Q) {
      const auto* query = static_cast<const Q*>(from);
      const int64_t size = job.head_dim;
      unit = unit_for(splat<F32>(largest_magnitude(query, size)))[0];
      for (int64_t d = 0; d < size; d += kLanes) {
        auto* halves = reinterpret_cast<int16_t*>(to + round_down(d, kStep) * kRows) + d % kStep;
        store(halves, narrow_to_halves(rounded(load_floats(query + d, size - d) / unit)));
      }
    });
    return unit;
  }

  // Each row's unit follows the pairs.
  TILERY_INLINE static void prepare_weights(float* weights) {
    F32 largest{};
    TILERY_UNROLL
    for (int at = 0; at < kDecodeKeys * kRows; at += kLanes) {
      largest = larger_magnitude(abs(load<F32>(weights + at)), largest);
    }
    const F32 unit =
        unit_for(reduce_lanes<kRows>(largest, [](F32 a, F32 b) { return larger_magnitude(a, b); }));
    const F32 inverse = bits_as<F32>(0x7f000000 - bits_as<U32>(unit));
    pair_weights<kRows, kValueBatch>(weights, [&](F32 low, F32 high) TILERY_INLINE_LAMBDA {
      return rounded(low * inverse) | rounded(high * inverse) << 16;
    });
    store(weights + kUnitsAt, unit);
  }

  template <int kPlaces, class From>
  TILERY_INLINE static void add_values(const From& values, int64_t size, const float* weights,
                                       int64_t first, float* stored) {
    for (int64_t place = 0; place < kPlaces; place += kValueBatch) {
      const float* pairs = weights + (first + place) / 2 * kRows;
      for_each_piece<kValueSteps<kRows>, From>(
          size, [&]<int kSteps>(int64_t j, int64_t count) TILERY_INLINE_LAMBDA {
            I32 sums[kRows][2 * kSteps] = {};
            add_paired_values<IntegerProducts>(values, place, j, count, pairs, sums);
            for_each_register<kRows, 2 * kSteps>([&](int r, int v) TILERY_INLINE_LAMBDA {
              float* at = sum_at<kRows>(stored + j * kRows, r, v);
              store(at, multiply_add(to_floats(sums[r][v]), splat<F32>(weights[kUnitsAt + r]),
                                     load<F32>(at)));
            });
          });
    }
  }

  TILERY_INLINE static I16 load_part(const T* from, int64_t count, int /*part*/) {
    if constexpr (std::is_same_v<T, int16_t>) return load<I16>(from);
    return widen_to_halves(load_up_to<LaneHalves>(from, count));
  }

  TILERY_INLINE static I32 add_dots(I32 sums, I16 a, I16 b) {
    I32 added = bits_as<I32>(dot_halves(bits_as<U32>(sums), a, b));
    keep_in_register(added);
    return added;
  }

 private:
  static constexpr int kUnitsAt = kDecodeKeys / 2 * kRows;

  // A power of two, so that dividing by it is exact, and large enough that 16 bits hold the
  // quotient even when it rounds up. Not finite if `largest` is not.
  TILERY_INLINE static F32 unit_for(F32 largest) {
    const F32 power = bits_as<F32>(bits_as<U32>(largest * 1.0001F) & 0x7f800000);
    // NOLINTNEXTLINE(misc-redundant-expression): it is NaN unless `largest` is finite.
    return max(splat<F32>(0x1p-100F), power) * 0x1p-14F + (largest - largest);
  }

  TILERY_INLINE static U32 rounded(F32 values) { return bits_as<U32>(values + kRounder) & 0xffff; }
};

}  // namespace tilery::TILERY_ISA
