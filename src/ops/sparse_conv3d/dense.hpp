// Rows to and from their cells in a dense grid: spconv's dense(), and its gradient.
#pragma once

#include "base/checks.hpp"
#include "tilery/context.hpp"

namespace tilery::ops::sparse_conv3d {

inline constexpr Checks kDenseChecks("dense", Devices::cpu_or_gpu);

// Of the rows that share a cell, only the last is written, and so only it has a gradient.
struct DenseArgs {
  MutableTensorView rows;  // [N, C], of any dtype.
  TensorView indices;      // int32 [N, 1 + axes]
  MutableTensorView grid;  // [batch, C, ...] or [batch, ..., C]
  bool channels_first = true;
};

// Only reads the rows. The grid must be dense; its other cells become zero.
void write_dense(const DenseArgs& args, const Context& context = {});

// Only reads the grid, which may have any strides.
void read_dense(const DenseArgs& args, const Context& context = {});

// The grid with its channels set apart.
struct CellLayout {
  Dims extent;  // The batch first.
  Dims strides;
  int64_t channel_stride = 0;
};

// Calls visit(T{}) with an integer type of that many bytes.
template <class Visit>
void with_element_of(int64_t bytes, const Visit& visit) {
  if (bytes == 1) return visit(uint8_t{});
  if (bytes == 2) return visit(uint16_t{});
  if (bytes == 4) return visit(uint32_t{});
  visit(uint64_t{});
}

}  // namespace tilery::ops::sparse_conv3d
