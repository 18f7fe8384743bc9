// Maps to and from spconv's table of pairs: int32 [2][taps][room], the input rows and then the
// output rows, padded with -1.
#pragma once

#include <vector>

#include "ops/sparse_conv3d/problem.hpp"

namespace tilery::ops::sparse_conv3d {

struct PairTable {
  PairTable(int64_t tap_count, int64_t most_pairs);

  void add(int64_t tap, int64_t input, int64_t output);
  Dims shape() const { return {2, taps, room}; }

  int64_t taps;
  int64_t room;
  std::vector<int32_t> rows;
  std::vector<int32_t> counts;  // [taps]
};

// It has room for a pair for each input, or for more if a tap needs it.
PairTable table_of(const SparseMap& map, const Context& context = {});

// A map on `device`, from a table on the CPU. It knows rows but no voxels, and its kernel is
// (1, 1, taps). Its positions are its rows, and only the outputs of a tap are in order.
SparseMap map_of_table(const TensorView& table, int64_t inputs, int64_t outputs, int device,
                       const Context& context = {});

SparseMap invert_tabled_map(const SparseMap& map, const Context& context);

}  // namespace tilery::ops::sparse_conv3d
