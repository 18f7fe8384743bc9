// The few values of a row of x that are too large to be rounded with their neighbours. They are
// taken out, and multiplied in floats.
#pragma once

#include "ops/lut_matmul/cpu/group_terms.hpp"

namespace tilery::TILERY_ISA {

// A row's magnitudes, either side of a cut.
struct Census {
  int above = 0;
  float largest_below = 0;
  float mean_below = 0;  // Zeros do not count, or most of a sparse row would seem large.
};

template <class T>
Census take_census(const T* x, int64_t count, float cut) {
  I32 above{};
  I32 not_zero{};
  F32 largest{};
  F32 sums{};
  for (int64_t i = 0; i < count; i += kLanes) {
    const F32 magnitudes = abs(load_floats(x + i, count - i));
    const F32 below = magnitudes > cut ? F32{} : magnitudes;
    above = magnitudes > cut ? above + 1 : above;
    not_zero = below > 0.0F ? not_zero + 1 : not_zero;
    largest = max(largest, below);
    sums += below;
  }
  const auto total = [](auto lanes) {
    return reduce_lanes<1>(lanes, [](auto a, auto b) { return a + b; })[0];
  };
  return {total(above), reduce_lanes<1>(largest, [](F32 a, F32 b) { return max(a, b); })[0],
          total(sums) / static_cast<float>(greater(total(not_zero), 1))};
}

// The magnitude above which values are outliers; infinity, if there are none.
//
// Rounding errs by about 1/440 of a span's largest value, at each of its places. Values are taken
// out, an octave at a time, while that could be over 3.6% of the rest of the row.
template <class T>
float outlier_limit(const T* x, const Spans& spans) {
  constexpr float kMostOverMean = 16;
  const float share_of_span =
      static_cast<float>(spans.depth) / static_cast<float>(greater(spans.k, 1));
  float limit = kInfinity;
  int taken = 0;
  for (float largest = largest_magnitude(x, spans.k); largest > 0 && largest < kInfinity;) {
    const Census census = take_census(x, spans.k, largest * 0.5F);
    const float share = static_cast<float>(census.above - taken) * share_of_span;
    const float harm = largest * (share < 1 ? __builtin_sqrtf(share) : 1);
    if (census.above > Outliers::kMost || census.mean_below == 0 ||
        harm <= kMostOverMean * census.mean_below)
      break;
    limit = largest = census.largest_below;
    taken = census.above;
  }
  return limit;
}

// Adds one row's outliers to its totals, for one register tile's columns.
[[gnu::noinline]] inline void add_outliers(const Outliers& outliers, const Spans& spans,
                                           const GroupTerms& groups,
                                           const ColumnDecoder (&decoders)[kVectors],
                                           int32_t first_value, uint32_t* totals) {
  for (int i = 0; i < outliers.count; ++i) {
    const int64_t k = outliers.places[i];
    const int64_t span = spans.first_of_group_at(k);
    ColumnTerms terms{};
    groups.read({span, span + 1}, &terms);
    for (int v = 0; v < kVectors; ++v) {
      decoders[v].decode({round_down(k, kQuadDepth), k + 1}, [&](U8 quad) TILERY_INLINE_LAMBDA {
        const U32 entries =
            bits_as<U32>(quad ^ kSignBias) >> static_cast<uint32_t>(k % kQuadDepth * 8);
        const F32 values = to_floats(bits_as<I32>(entries & 0xff) + first_value);
        const F32 weights = multiply_add(values, terms.scales[v], -terms.minimums[v]);
        uint32_t* total = totals + v * kLanes;
        store(total, multiply_add(weights, splat<F32>(outliers.values[i]), load<F32>(total)));
      });
    }
  }
}

}  // namespace tilery::TILERY_ISA
