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
                                     const TermsOf& /*terms_of*/, const ColumnTerms& /*columns*/,
                                     bool /*has_minimums*/) {
    uint32_t* totals = untracked(first_total);
    for_each_register<kRows, kVectors>([&](int r, int v) TILERY_INLINE_LAMBDA {
      uint32_t* at = totals + r * kTileColumns + v * kLanes;
      store(at, load<U32>(at) + sum(r, v));
    });
  }
};

// lut_linear: totals are float32. A sum is scaled for its column, and then for its row.
class Scaled {
 public:
  static constexpr bool kScaled = true;

  TILERY_INLINE static U32 first_sums(const SpanTerms* terms) {
    return splat<U32>(terms->first_sum);
  }

  // Every kernel adds a span with this, and so gives a row the same bits.
  template <bool kHasMinimums>
  TILERY_INLINE static F32 add(F32 total, U32 sum, const ColumnTerms& columns, int v, F32 row_scale,
                               F32 row_sum) {
    F32 scaled = to_floats(bits_as<I32>(sum)) * columns.scales[v];
    if constexpr (kHasMinimums) scaled = multiply_add(-columns.minimums[v], row_sum, scaled);
    return multiply_add(scaled, row_scale, total);
  }

  template <int kRows, class Sum, class TermsOf>
  TILERY_INLINE static void add_span(uint32_t* first_total, const Sum& sum, const TermsOf& terms_of,
                                     const ColumnTerms& columns, bool has_minimums) {
    if (has_minimums) return add_rows<true, kRows>(first_total, sum, terms_of, columns);
    ColumnTerms in_registers;
    TILERY_UNROLL
    for (int v = 0; v < kVectors; ++v) in_registers.scales[v] = columns.scales[v];
    add_rows<false, kRows>(first_total, sum, terms_of, in_registers);
  }

 private:
  template <bool kHasMinimums, int kRows, class Sum, class TermsOf>
  TILERY_INLINE static void add_rows(uint32_t* first_total, const Sum& sum, const TermsOf& terms_of,
                                     const ColumnTerms& columns) {
    uint32_t* totals = untracked(first_total);
    TILERY_UNROLL
    for (int r = 0; r < kRows; ++r) {
      F32 row_scale = splat<F32>(terms_of(r)->scale);
      keep_in_register(row_scale);
      const F32 row_sum = splat<F32>(terms_of(r)->sum);
      TILERY_UNROLL
      for (int v = 0; v < kVectors; ++v) {
        uint32_t* at = totals + r * kTileColumns + v * kLanes;
        store(at, add<kHasMinimums>(load<F32>(at), sum(r, v), columns, v, row_scale, row_sum));
      }
    }
  }
};

}  // namespace tilery::TILERY_ISA
