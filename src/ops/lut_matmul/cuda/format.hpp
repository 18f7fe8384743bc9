// The contract between the matmul's GPU packer, planner and kernels.
//
// Each group along K is padded to whole steps of 32, which is the depth of an int8 mma. A *record*
// holds all that a panel of 16 columns needs for a *slab* of 4 steps:
//   codes   [bits][lane][2] words. As nibbles, word 2 * step + c of lane 4g + t holds column 2g + c
//           at depths 4t to 4t + 3, then 16 + 4t on: two prmt selectors, for two mma operands.
//           Narrower codes put 2 or 4 such words in one, side by side in each nibble.
//   spans   for each span: 1 or 16 tables of 16 bytes, then 16 scales if there are any.
// A span is the slab, or each step of it if groups are not whole slabs.
#pragma once

#include <array>

#include "base/math.hpp"
#include "tilery/lut_matmul.hpp"

namespace tilery::ops::lut_matmul::cuda {

inline constexpr int kStep = 32;
inline constexpr int kSlabSteps = 4;
inline constexpr int kSlab = kSlabSteps * kStep;
inline constexpr int kPanel = 16;
inline constexpr int kTableBytes = 16;

// The 16 spare bytes put the 8 rows of an ldmatrix in different banks.
inline constexpr int kSharedRowBytes = kSlab + 16;

struct Format {
  Format() = default;
  Format(const LutMatmulProblem& shape, int64_t bytes_of_scale)
      : k(shape.k),
        group_k(clamp(shape.group.k, 1, greater(shape.k, 1))),
        group_depth(round_up(group_k, group_k >= k ? kSlab : kStep)),
        slabs(greater(ceil_div(k / group_k * group_depth + k % group_k, kSlab), 1)),
        bits(static_cast<int>(shape.bits)),
        spans(group_depth % kSlab == 0 ? 1 : kSlabSteps),
        tables(shape.group.n % kPanel == 0 || shape.group.n >= shape.n ? 1 : kPanel),
        scale_bytes(static_cast<int>(bytes_of_scale)) {}

  constexpr int code_bytes() const { return kPanel * kSlab * bits / 8; }
  constexpr int span_bytes() const { return tables * kTableBytes + kPanel * scale_bytes; }
  constexpr int record_bytes() const { return code_bytes() + spans * span_bytes(); }
  constexpr bool pads_groups() const { return group_depth != group_k && group_k < k; }

  // The k at a depth of the padded matrix; -1 for padding.
  constexpr int64_t k_at(int64_t depth) const {
    if (!pads_groups()) return depth < k ? depth : -1;
    const int64_t found = depth / group_depth * group_k + depth % group_depth;
    return depth % group_depth < group_k && found < k ? found : -1;
  }

  int64_t k = 0;
  int64_t group_k = 1;
  int64_t group_depth = kSlab;
  int64_t slabs = 1;
  int bits = 0;
  int spans = 1;  // In a slab.
  int tables = 1;
  int scale_bytes = 0;
};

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
  constexpr int x_bytes() const { return rows * kSharedRowBytes; }
  constexpr int step_bytes(int spans) const {
    return spans * static_cast<int>(round_up(rows, 4)) * 4;
  }
  constexpr int slab_bytes(const Format& format) const {
    return x_bytes() + step_bytes(format.spans) + panels() * format.record_bytes();
  }
  constexpr int result_bytes() const { return rows * (panels() * kPanel + 4) * 4; }
};

// With few rows the weights' bytes are the limit, so many are kept in flight. The first shape uses
// dp4a, whose lanes add up their sums only at the end; lut_linear would need that after each span.
inline constexpr std::array<BlockShape, 4> kBlockShapes{
    {{1, 4, 1, 3, 4}, {16, 4, 1, 3, 4}, {64, 4, 1, 4, 1}, {128, 4, 2, 3, 1}}};

struct Layout {
  int shape = 0;  // An index into kBlockShapes.
  int64_t blocks = 0;
  int64_t x = 0;      // In the workspace: int8 [M][slabs * kSlab] ...
  int64_t steps = 0;  // ... and what its codes are worth: float [spans along K][M, padded to 4].
};

}  // namespace tilery::ops::lut_matmul::cuda
