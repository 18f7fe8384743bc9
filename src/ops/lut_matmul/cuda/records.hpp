// Weights of format 1 on a GPU: the contract between their packer, planner and kernels.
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

#include "ops/lut_matmul/cuda/blocks.hpp"

namespace tilery::ops::lut_matmul::cuda {

// The records that hold [n, k] weights of some format.
struct RecordForm : PaddedDepth {
  RecordForm() = default;
  RecordForm(const WeightFormat& format, int64_t n, int64_t depth)
      : PaddedDepth(depth, format.group_k, kGrain, 1),
        bits(static_cast<int>(format.bits)),
        tables(tables_of_panel(format.group_n, n)),
        scale_bytes(static_cast<int>(format.scale_bytes())) {
    spans = group_depth % kSlabDepth == 0 ? 1 : kSlabGrains;
  }

  constexpr int code_bytes() const { return kPanel * kSlabDepth * bits / 8; }
  constexpr int span_bytes() const { return tables * kTableBytes + kPanel * scale_bytes; }
  constexpr int record_bytes() const { return code_bytes() + spans * span_bytes(); }

  constexpr int slab_bytes(const BlockShape& shape) const {
    return shape.x_bytes() + shape.x_scale_bytes(spans) + shape.panels() * record_bytes();
  }
  // The results take the slabs' place at the end.
  constexpr int64_t shared_bytes(const BlockShape& shape) const {
    return greater(int64_t{shape.slabs_in_memory(spans)} * slab_bytes(shape), shape.result_bytes());
  }

  int bits = 0;
  int tables = 1;
  int scale_bytes = 0;
};

// Those that are compiled. With few rows, many of the weights' bytes are kept in flight.
inline constexpr std::array<BlockShape, 4> kBlockShapes{
    {{1, 4, 1, 3, 4}, {16, 4, 1, 3, 4}, {64, 4, 1, 4, 1}, {128, 4, 2, 3, 1}}};

}  // namespace tilery::ops::lut_matmul::cuda
