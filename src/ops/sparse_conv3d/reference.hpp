// The sparse calls from their definitions: ordered containers, and sums in float64.
#pragma once

#include <map>
#include <vector>

#include "ops/sparse_conv3d/problem.hpp"
#include "plan/replay.hpp"

namespace tilery::ops::sparse_conv3d {

struct ReferenceMap {
  struct Pair {
    int64_t input_row;
    int64_t tap;
  };

  std::vector<Voxel> outputs;            // By output row.
  std::vector<std::vector<Pair>> pairs;  // The same.
};

// For `indices` that sparse_map accepts.
ReferenceMap reference_map(const TensorView& indices, const SparseGeometry& geometry);

// Writes one row of args.out, which may be of any float dtype. Ignores args.map.
void reference_row(const SparseConv3dArgs& args, int64_t row,
                   std::span<const ReferenceMap::Pair> pairs);

// Computes every `row_step`-th row and leaves the others alone.
void reference(const SparseConv3dArgs& args, const ReferenceMap& map, int64_t row_step = 1);

// Fills some slots of some voxels.
void reference_pairs(const SparseConv3dPairsArgs& args, Range voxels, Range taps);
void reference(const SparseConv3dPairsArgs& args);

ReplayResult replay(const SparseConv3dPairsProblem& problem, const Tiling& tiling);
ReplayResult replay(const SparseMap& map, const Tiling& tiling);

}  // namespace tilery::ops::sparse_conv3d
