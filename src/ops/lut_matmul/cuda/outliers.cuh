// The few values of a row of x that are so large that rounding them would erase their neighbours.
// They are left out of the integer product, and multiplied by their weights in float at its end.
#pragma once

#include "gpu/numbers.cuh"
#include "ops/lut_matmul/cuda/blocks.hpp"

namespace tilery::ops::lut_matmul::cuda {

using namespace gpu;

// As bits, magnitudes compare as they should, and NaN is the largest.
TILERY_DEVICE uint32_t magnitude_bits(float value) { return __float_as_uint(value) & 0x7fffffff; }

inline constexpr uint32_t kInfiniteBits = 0x7f800000;
inline constexpr uint32_t kKeepAll = ~0U;

// A row's outliers are the `count` values whose magnitude_bits() exceed `kept`.
struct Cut {
  uint32_t kept = kKeepAll;
  int count = 0;
};

// A warp's or a row's values, on either side of some magnitude.
struct Census {
  uint32_t above = 0;
  uint32_t others = 0;  // Without the zeros, which rounding does not harm.
  float others_sum = 0;
};

// In shared memory. The two are used in turn, so that each needs only one barrier.
struct SearchRoom {
  uint32_t largest[kRoundingWarps];
  Census censuses[kRoundingWarps];
};

// Rounding moves the neighbours of `top` by up to top / 254. If they are a share s of the row, that
// is top * sqrt(s) / 254 in the root mean square. At this ratio to the mean, it is 4.7% of it.
inline constexpr float kHarmlessRatio = 12;

// By a whole thread block. for_each_magnitude(visit) visits this thread's share of the row, and
// `span_share` is a span's length over K. Each round takes out the top octave, if that does harm.
template <class ForEach>
TILERY_DEVICE Cut find_cut(const ForEach& for_each_magnitude, float span_share, SearchRoom& room) {
  const int warps = static_cast<int>(blockDim.x) / kWarp;
  for (Cut cut;;) {
    uint32_t top = 0;
    for_each_magnitude([&](uint32_t bits) { top = bits <= cut.kept && bits > top ? bits : top; });
    top = __reduce_max_sync(kAllLanes, top);
    if (lane_index() == 0) room.largest[warp_index()] = top;
    __syncthreads();
    for (int warp = 0; warp < warps; ++warp)
      top = room.largest[warp] > top ? room.largest[warp] : top;
    if (top >= kInfiniteBits) return cut;  // It spoils the row through its span's scale.

    const uint32_t half = __float_as_uint(__uint_as_float(top) / 2);
    Census own;
    for_each_magnitude([&](uint32_t bits) {
      own.above += bits > half ? 1 : 0;
      own.others += bits <= half && bits != 0 ? 1 : 0;
      own.others_sum += bits <= half ? __uint_as_float(bits) : 0;
    });
    own.above = __reduce_add_sync(kAllLanes, own.above);
    own.others = __reduce_add_sync(kAllLanes, own.others);
    for (int gap = 1; gap < kWarp; gap *= 2)
      own.others_sum += __shfl_xor_sync(kAllLanes, own.others_sum, gap);
    if (lane_index() == 0) room.censuses[warp_index()] = own;
    __syncthreads();
    Census row;
    for (int warp = 0; warp < warps; ++warp) {
      row.above += room.censuses[warp].above;
      row.others += room.censuses[warp].others;
      row.others_sum += room.censuses[warp].others_sum;
    }

    if (row.above > kMostOutliers || row.others == 0) return cut;
    const float share = fminf(static_cast<float>(row.above - cut.count) * span_share, 1);
    const float mean = row.others_sum / static_cast<float>(row.others);
    if (__uint_as_float(top) * sqrtf(share) <= kHarmlessRatio * mean) return cut;
    cut = {half, static_cast<int>(row.above)};
  }
}

// Those of all rows. See Layout.
struct Outliers {
  uint8_t* counts;
  Outlier* slots;
  int64_t m;

  TILERY_DEVICE Outlier& at(int slot, int64_t row) const { return slots[slot * m + row]; }

  TILERY_DEVICE void set_count(int64_t row, int count) const {
    counts[row] = static_cast<uint8_t>(count);
    for (int64_t past = m; row == m - 1 && past % kCountsInWord != 0; ++past) counts[past] = 0;
  }

  // Adds value * weight_for(outlier) to one column's totals. `first_row` begins a word of counts.
  template <class WeightFor>
  TILERY_DEVICE void add_to(float* totals, int stride, int64_t first_row, int rows,
                            const WeightFor& weight_for) const {
    uint64_t any = 0;
    TILERY_UNROLL_BY(4)
    for (int row = 0; row < rows; row += kCountsInWord)
      any |= *reinterpret_cast<const uint64_t*>(counts + first_row + row);

    // A model's large values keep to a few channels, so the row before often had the same weight.
    int32_t last_k = -1;
    float weight = 0;
    for (int slot = 0; any != 0; ++slot) {
      any = 0;
      TILERY_UNROLL_BY(1)
      for (int row = 0; row < rows; ++row) {
        const int count = counts[first_row + row];
        if (count <= slot) continue;
        if (count > slot + 1) any = 1;
        const Outlier outlier = at(slot, first_row + row);
        if (outlier.k != last_k) weight = weight_for(outlier);
        last_k = outlier.k;
        totals[row * stride] = fmaf(outlier.value, weight, totals[row * stride]);
      }
    }
  }
};

}  // namespace tilery::ops::lut_matmul::cuda
