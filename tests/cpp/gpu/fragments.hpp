// Which element of a matrix each lane of a warp holds. fragment_layouts.cu checks these.
#pragma once

namespace tilery::shim {

struct Element {
  int row;
  int column;
};

// `index` counts a lane's elements in order, of which each register holds `per_cell`.
// Columns run along the depth of the product.
constexpr Element left_element(int lane, int index, int per_cell) {
  const int cell = index / per_cell;
  return {lane / 4 + cell % 2 * 8, (lane % 4 + cell / 2 * 4) * per_cell + index % per_cell};
}

constexpr Element right_element(int lane, int index, int per_cell) {
  return {lane / 4, (lane % 4 + index / per_cell * 4) * per_cell + index % per_cell};
}

constexpr Element sum_element(int lane, int index) {
  return {lane / 4 + index / 2 * 8, lane % 4 * 2 + index % 2};
}

// For ldmatrix, in 16-bit elements. The row is the lane that gave its address.
constexpr Element loaded_element(int lane, int index, bool transposed) {
  const int across = lane % 4 * 2 + index % 2;
  return {index / 2 * 8 + (transposed ? across : lane / 4), transposed ? lane / 4 : across};
}

}  // namespace tilery::shim
