// What the matmul's GPU planner and kernels agree on, for weights of either format: how K is cut,
// what a thread block takes, and where rounded x lies. See terms.hpp for the words.
#pragma once

#include "ops/lut_matmul/weights/format.hpp"

namespace tilery::ops::lut_matmul::cuda {

// As int, in which a GPU counts fastest.
inline constexpr int kGrain = kGrainDepth;
inline constexpr int kSlabGrains = 4;
inline constexpr int kSlabDepth = kSlabGrains * kGrain;
inline constexpr int kPanel = kPanelColumns;
inline constexpr int kTableBytes = 16;

// The 16 spare bytes put the 8 rows of an ldmatrix in different banks.
inline constexpr int kSharedRowBytes = kSlabDepth + 16;

// K, with each group padded to whole spans, and the end to a whole slab.
struct PaddedDepth {
  PaddedDepth() = default;

  // `alignment` is 1, or a quad if each k must keep its place in its quad. A group then begins with
  // up to 3 places of padding.
  PaddedDepth(int64_t depth, int64_t group, int64_t shortest_span, int64_t alignment)
      : k(depth), group_k(clamp(group, 1, greater(k, 1))), lead_mask(alignment - 1) {
    const int64_t most_lead = group_k % alignment == 0 ? 0 : lead_mask;
    group_depth =
        group_k >= k ? round_up(group_k, kSlabDepth) : round_up(most_lead + group_k, shortest_span);
    const int64_t rest = k % group_k;
    const int64_t last_group = rest == 0 ? 0 : ((k - rest) & lead_mask) + rest;
    slabs = greater(ceil_div(k / group_k * group_depth + last_group, kSlabDepth), 1);
  }

  constexpr bool pads_groups() const { return group_depth != group_k && group_k < k; }

  // The k at a depth of the padded matrix; -1 for padding.
  constexpr int64_t k_at(int64_t depth) const {
    if (!pads_groups()) return depth < k ? depth : -1;
    const int64_t first = depth / group_depth * group_k;
    const int64_t within = depth % group_depth - (first & lead_mask);
    return within >= 0 && within < group_k && first + within < k ? first + within : -1;
  }

  int64_t k = 0;
  int64_t group_k = 1;
  int64_t lead_mask = 0;
  int64_t group_depth = kSlabDepth;
  int64_t slabs = 1;
  int spans = 1;  // In a slab.
};

// Those that a panel needs for a span: one, unless its columns lie in several groups.
constexpr int tables_of_panel(int64_t group_n, int64_t n) {
  return group_n % kPanel == 0 || group_n >= n ? 1 : kPanel;
}

// A thread block's share. Each warp takes all the rows, and panels of its own, so that no weight
// is decoded twice.
struct BlockShape {
  int rows;
  int warps;
  int panels_of_warp;
  int stages;
  int most_slabs;  // To a stage. With few warps, each needs independent work to hide its latencies.

  constexpr int slabs_of_stage(int spans) const {
    return spans > 1 ? (most_slabs + 1) / 2 : most_slabs;
  }
  // Overlapping the launch saves a short kernel about a microsecond. At 64 rows it cost far more.
  constexpr bool starts_early() const { return rows <= 16; }
  constexpr int slabs_in_memory(int spans) const { return stages * slabs_of_stage(spans); }
  constexpr int panels() const { return warps * panels_of_warp; }
  constexpr int columns() const { return panels() * kPanel; }
  constexpr int x_bytes() const { return rows * kSharedRowBytes; }
  constexpr int x_scale_bytes(int spans) const {
    return spans * static_cast<int>(round_up(rows, 4)) * 4;
  }
  constexpr int result_stride() const { return columns() + 4; }
  constexpr int result_bytes() const { return 4 * rows * result_stride(); }
};

// A value that lut_linear takes out of a row of x before it rounds the row.
struct alignas(16) Outlier {
  int64_t depth;  // In the padded matrix.
  int32_t k;      // Of its codes.
  float value;
};

inline constexpr int kMostOutliers = 31;  // In a row.
inline constexpr int kCountsInWord = 8;
inline constexpr int kRoundingWarps = 8;  // At most, in a thread block.

struct Layout {
  int shape = 0;  // An index into kBlockShapes, or for format 2 into kPackedShapes.
  int64_t blocks = 0;
  int64_t row_parts = 1;  // The thread blocks that round one row of x.
  // In the workspace: int8 [M][slabs * kSlabDepth]. Then, each as [span][M, padded to 4], what a
  // span's codes are worth, as float, and their sum, as int32.
  int64_t x = 0;
  int64_t x_scales = 0;
  int64_t x_sums = 0;
  int64_t outlier_counts = 0;  // uint8 [M, padded with zeros to kCountsInWord].
  int64_t outliers = 0;        // [kMostOutliers][M]
};

}  // namespace tilery::ops::lut_matmul::cuda
