// Weights of format 2 on a GPU: the contract between their planner and kernels.
//
// The GPU holds the planes as the CPU packs them (see weights/codes.hpp). Only x is padded, so that
// each span begins with a quad of codes and meets zeros outside its group. A span is a grain, or
// half of one if groups are not whole grains.
//
// For each panel, a slab in shared memory has:
//   lines   those of the codes that its spans touch.
//   cells   for each span, in chunks of 16 bytes: 4 for scales, 4 for mins, 1 for subscales, 1 for
//           zeros, and 1 for each table. A plan does not know which planes there are.
#pragma once

#include <array>

#include "ops/lut_matmul/cuda/blocks.hpp"

namespace tilery::ops::lut_matmul::cuda {

enum CellPlane : uint8_t { kScaleCells, kMinCells, kSubscaleCells, kZeroCells, kCellPlanes };

// That of kCellPlanes is the first table's.
constexpr int first_chunk_of(int plane) { return plane < kSubscaleCells ? 4 * plane : 6 + plane; }

// In one column and group, a weight is scale * value - minimum.
struct alignas(8) GroupTerms {
  float scale;
  float minimum;
};

struct PackedForm : PaddedDepth {
  PackedForm() = default;
  PackedForm(const WeightFormat& format, int64_t n, int64_t depth)
      : PaddedDepth(depth, format.group_k, kGrain / 2, kQuadDepth),
        bits(static_cast<int>(format.bits)),
        tables(format.is_even() ? 0 : tables_of_panel(format.group_n, n)) {
    spans = in_whole_grains(group_k, k) ? kSlabGrains : 2 * kSlabGrains;
  }

  // With padding, a slab may begin in the middle of a line.
  constexpr int code_bytes() const {
    return (kSlabGrains * bits + (pads_groups() ? 1 : 0)) * static_cast<int>(kLineBytes);
  }
  constexpr int span_bytes() const { return (first_chunk_of(kCellPlanes) + tables) * 16; }
  constexpr int panel_bytes() const { return code_bytes() + spans * span_bytes(); }

  // A slab of x has its codes, its spans' scales and their sums.
  constexpr int x_bytes(const BlockShape& shape) const {
    return shape.x_bytes() + 2 * shape.x_scale_bytes(spans);
  }
  constexpr int slab_bytes(const BlockShape& shape) const {
    return x_bytes(shape) + shape.panels() * panel_bytes();
  }
  constexpr int term_bytes(const BlockShape& shape) const {
    return spans * shape.columns() * static_cast<int>(sizeof(GroupTerms));
  }
  constexpr int shared_bytes(const BlockShape& shape) const {
    return term_bytes(shape) + shape.stages * slab_bytes(shape);
  }

  int bits = 0;
  int tables = 0;  // Even codes have none.
};

// Those that are compiled. A warp has one panel, and a stage one slab.
inline constexpr std::array<BlockShape, 2> kPackedShapes{{{16, 4, 1, 4, 1}, {64, 4, 1, 3, 1}}};

}  // namespace tilery::ops::lut_matmul::cuda
