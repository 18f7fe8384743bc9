// The inside of a SparseMap.
//
// Voxels are known by their *position* in sorted order, where neighbours in space are near in
// memory whatever order the caller's rows are in.
#pragma once

#include <vector>

#include "base/memory.hpp"
#include "ops/sparse_conv3d/cpu/kernels.hpp"
#include "ops/sparse_conv3d/keys.hpp"
#include "ops/sparse_conv3d/sort.hpp"

namespace tilery {
namespace ops::sparse_conv3d {

// A map's inputs, or its outputs.
struct VoxelSet {
  int64_t count = 0;
  Size3 shape{};
  Storage<int32_t> indices;  // [count][4], by row.
  Storage<int32_t> rows;     // By position.
};

namespace cuda {
struct Map;
}

}  // namespace ops::sparse_conv3d

struct detail::MapData {
  // Pairs are counted, and so plans are cut, at multiples of this many outputs.
  static constexpr int64_t kGranule = 32;

  std::shared_ptr<const ops::sparse_conv3d::VoxelSet> in;
  std::shared_ptr<const ops::sparse_conv3d::VoxelSet> out;  // The same, if submanifold.
  Size3 kernel{};
  SparseGeometry geometry;  // What it was made with, before any inverse().
  bool inverted = false;
  bool flat = false;     // Made from [N, 3] indices, whose d is 0.
  bool repeats = false;  // A tap may name one input, or one output, several times.
  bool tabled = false;   // Made from a table of pairs: see pair_table.hpp.
  std::vector<ops::sparse_conv3d::TapPairs> taps;
  std::vector<std::shared_ptr<Storage<uint64_t>>> lists;  // What `taps` point into.
  std::vector<int64_t> pairs_before;                      // For each granule, and for the end.

  // A map on a GPU keeps only its sizes here, and of `pairs_before` only the end.
  std::shared_ptr<const ops::sparse_conv3d::cuda::Map> gpu;
};

namespace ops::sparse_conv3d {

using detail::MapData;

// Fills in in.rows and map.repeats, and `keys` with the keys in order and kKeyPadding end marks.
void sort_inputs(const KeyFormat& format, MapData& map, VoxelSet& in, int64_t* keys,
                 std::byte* scratch);

// Fills in map.pairs_before.
void count_pairs(MapData& map);

// Each takes checked voxels within `bounds`, sorts them, and fills in the map's outputs and pairs.
void build_submanifold(VoxelSet& in, const SparseGeometry& geometry, const Bounds& bounds,
                       Executor* executor, MapData& map);
void build_strided(VoxelSet& in, const SparseGeometry& geometry, const Bounds& bounds,
                   MapData& map);

}  // namespace ops::sparse_conv3d
}  // namespace tilery
