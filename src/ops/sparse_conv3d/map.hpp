// The inside of a SparseMap.
//
// Voxels are known by their *position* in sorted order, where neighbours in space are near in
// memory whatever order the caller's rows are in.
#pragma once

#include <vector>

#include "base/memory.hpp"
#include "ops/sparse_conv3d/cpu/kernels.hpp"
#include "ops/sparse_conv3d/sort.hpp"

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

namespace ops::sparse_conv3d {

using detail::MapData;

// Fills in map.input_rows, and returns the keys in order, followed by kKeyPadding end marks.
Storage<int64_t> sort_inputs(const TensorView& indices, const KeyFormat& format, MapData& map);

// Each takes checked voxels within `bounds`, and fills in the map's outputs and pairs.
void build_submanifold(const TensorView& indices, const SparseGeometry& geometry,
                       const Bounds& bounds, Executor* executor, MapData& map);
void build_strided(const TensorView& indices, const SparseGeometry& geometry, const Bounds& bounds,
                   MapData& map);

}  // namespace ops::sparse_conv3d
}  // namespace tilery
