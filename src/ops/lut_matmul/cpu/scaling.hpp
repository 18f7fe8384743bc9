// What becomes of a span's exact sums: the Multiplier's second template argument.
#pragma once

#include "ops/lut_matmul/cpu/group_terms.hpp"
#include "ops/lut_matmul/cpu/output.hpp"

namespace tilery::TILERY_ISA {

// lut_matmul: totals are int32, and the sums are simply added to them.
class Exact {
 public:
  static constexpr bool kScaled = false;

  TILERY_INLINE static U32 first_sums(const SpanTerms* /*terms*/) { return U32{}; }

  // sum(r, v) gives one register of the tile, and terms_of(r) the span's terms for that row.
  template <int kRows, class Sum, class TermsOf>
  TILERY_INLINE static void add_span(uint32_t* first_total, const Sum& sum,
                                     const TermsOf& /*terms_of*/, const F32* /*column_scales*/) {
    uint32_t* totals = untracked(first_total);
    for_each_register<kRows, kVectors>([&](int r, int v) TILERY_INLINE_LAMBDA {
      uint32_t* at = totals + r * kTileColumns + v * kLanes;
      store(at, load<U32>(at) + sum(r, v));
    });
  }
};

// lut_linear: totals are float32. A sum is multiplied by its column's scale, and then its row's.
class Scaled {
 public:
  static constexpr bool kScaled = true;

  TILERY_INLINE static U32 first_sums(const SpanTerms* terms) {
    return splat<U32>(terms->first_sum);
  }

  template <int kRows, class Sum, class TermsOf>
  TILERY_INLINE static void add_span(uint32_t* first_total, const Sum& sum, const TermsOf& terms_of,
                                     const F32* column_scales) {
    F32 scales[kVectors];
    TILERY_UNROLL
    for (int v = 0; v < kVectors; ++v) scales[v] = column_scales[v];
    uint32_t* totals = untracked(first_total);
    TILERY_UNROLL
    for (int r = 0; r < kRows; ++r) {
      F32 row_scale = splat<F32>(terms_of(r)->scale);
      keep_in_register(row_scale);
      TILERY_UNROLL
      for (int v = 0; v < kVectors; ++v) {
        uint32_t* at = totals + r * kTileColumns + v * kLanes;
        const F32 scaled = to_floats(bits_as<I32>(sum(r, v))) * scales[v];
        store(at, multiply_add(scaled, row_scale, load<F32>(at)));
      }
    }
  }
};

}  // namespace tilery::TILERY_ISA
