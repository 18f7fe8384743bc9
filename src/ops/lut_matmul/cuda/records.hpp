// The contract between the matmul's GPU packer, planner and kernels. See terms.hpp for the words.
//
// Each group along K is padded to whole grains, and a slab is 4 of those. A *record* holds all that
// a panel needs for a slab:
//   codes   [bits][lane][2] words. As nibbles, word 2 * grain + c of lane 4g + t holds column 2g +
//   c
//           at depths 4t to 4t + 3, then 16 + 4t on: two prmt selectors, for two mma operands.
//           Narrower codes put 2 or 4 such words in one, side by side in each nibble.
//   spans   for each span: 1 or 16 tables of 16 bytes, then 16 scales if there are any.
// A span is the slab, or each grain of it if groups are not whole slabs.
#pragma once

#include <array>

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

// The records that hold [n, k] weights of some format.
struct RecordForm {
  RecordForm() = default;
  RecordForm(const WeightFormat& format, int64_t n, int64_t depth)
      : k(depth),
        group_k(clamp(format.group_k, 1, greater(k, 1))),
        group_depth(round_up(group_k, group_k >= k ? kSlabDepth : kGrain)),
        slabs(greater(ceil_div(k / group_k * group_depth + k % group_k, kSlabDepth), 1)),
        bits(static_cast<int>(format.bits)),
        spans(group_depth % kSlabDepth == 0 ? 1 : kSlabGrains),
        tables(format.group_n % kPanel == 0 || format.group_n >= n ? 1 : kPanel),
        scale_bytes(static_cast<int>(format.scale_bytes())) {}

  constexpr int code_bytes() const { return kPanel * kSlabDepth * bits / 8; }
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
  int64_t group_depth = kSlabDepth;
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
  constexpr int columns() const { return panels() * kPanel; }
  constexpr int x_bytes() const { return rows * kSharedRowBytes; }
  constexpr int x_scale_bytes(int spans) const {
    return spans * static_cast<int>(round_up(rows, 4)) * 4;
  }
  constexpr int slab_bytes(const RecordForm& form) const {
    return x_bytes() + x_scale_bytes(form.spans) + panels() * form.record_bytes();
  }
  constexpr int result_stride() const { return columns() + 4; }
  // The results take the slabs' place at the end.
  constexpr int64_t shared_bytes(const RecordForm& form) const {
    return greater(int64_t{slabs_in_memory(form.spans)} * slab_bytes(form),
                   int64_t{4} * rows * result_stride());
  }
};

// Those that are compiled. With few rows, many of the weights' bytes are kept in flight.
inline constexpr std::array<BlockShape, 4> kBlockShapes{
    {{1, 4, 1, 3, 4}, {16, 4, 1, 3, 4}, {64, 4, 1, 4, 1}, {128, 4, 2, 3, 1}}};

struct Layout {
  int shape = 0;  // An index into kBlockShapes.
  int64_t blocks = 0;
  // In the workspace: int8 [M][slabs * kSlabDepth]. Then, each as [span][M, padded to 4], what a
  // span's codes are worth, as float, and their sum, as int32.
  int64_t x = 0;
  int64_t x_scales = 0;
  int64_t x_sums = 0;
};

}  // namespace tilery::ops::lut_matmul::cuda
