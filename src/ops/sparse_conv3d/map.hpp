// The inside of a SparseMap.
//
// Voxels are known by their *position* in sorted order, where neighbours in space are near in
// memory whatever order the caller's rows are in.
#pragma once

#include <vector>

#include "base/memory.hpp"
#include "ops/sparse_conv3d/cpu/kernels.hpp"
#include "ops/sparse_conv3d/problem.hpp"

namespace tilery {

struct detail::MapData {
  // Pairs are counted, and so plans are cut, at multiples of this many outputs.
  static constexpr int64_t kGranule = 32;

  int64_t inputs = 0;
  int64_t outputs = 0;
  Size3 kernel{};
  Size3 out_shape{};
  bool submanifold = false;
  Storage<int32_t> out_indices;
  Storage<int32_t> input_rows;  // By position. Also the output's rows, if submanifold.
  std::vector<ops::sparse_conv3d::TapPairs> taps;
  std::vector<Storage<int32_t>> lists;  // What `taps` point into.
  std::vector<int64_t> pairs_before;    // For each granule, and for the end.
};

}  // namespace tilery
