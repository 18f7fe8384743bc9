// Grids with any number of axes, for spconv's 1-D and 4-D layers and its dense().
#pragma once

#include "ops/sparse_conv3d/pair_table.hpp"

namespace tilery::ops::sparse_conv3d {

// indices is int32 [N, 1 + axes].
void check_grid_indices(const Checks& checks, const TensorView& indices, int64_t axes);

// A cell's number is its place in row-major order among all the batch's grids.
struct SortedCells {
  std::vector<int64_t> numbers;  // Ascending.
  std::vector<int32_t> rows;     // Those of one cell ascend.
};

// `extent` is the batch's size and then the grid's. Refuses a row that is outside it.
SortedCells sort_cells(const Checks& checks, const TensorView& indices, const Dims& extent);

struct GridGeometry {
  int64_t batch_size = 0;
  std::vector<SparseGeometry> axes;  // Each is that of a grid with only a last axis.
};

struct GridPairs {
  Dims out_shape;
  std::vector<int32_t> out_indices;  // [outputs][1 + axes]. Empty if submanifold.
  PairTable table;
};

// The outputs and pairs that sparse_map would give with duplicates allowed, by plainer means.
GridPairs find_grid_pairs(const TensorView& indices, const GridGeometry& geometry);

}  // namespace tilery::ops::sparse_conv3d
