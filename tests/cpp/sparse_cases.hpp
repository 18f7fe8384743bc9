#pragma once

#include <set>

#include "ops/sparse_conv3d/reference.hpp"
#include "support.hpp"

namespace tilery::test {

using namespace ops::sparse_conv3d;

inline Tensor tensor_of(const std::vector<Voxel>& voxels) {
  int64_t i = -1;
  return Tensor(DType::int32, {std::ssize(voxels), 4}).fill([&] {
    ++i;
    return voxels[i / 4][i % 4];
  });
}

// A cluster at the far corner of the grid.
inline Tensor random_voxels(Random& random, const Size3& grid) {
  std::set<Voxel> distinct;
  const auto near_end = [&](int axis) {
    return random.between(greater(grid[axis] - 14, 0), grid[axis] - 1);
  };
  for (auto i = random.pick<int64_t>({0, 1, 9, 60, 400, 400}); i > 0; --i) {
    distinct.insert({random.between(0, 1), near_end(0), near_end(1), near_end(2)});
  }
  // Far from the others, so that keys are too wide to share a word with their rows.
  if (random.chance(30)) distinct.insert({random.pick({0, 63}), 0, 0, 0});
  std::vector<Voxel> voxels(distinct.begin(), distinct.end());
  if (random.chance(80)) std::shuffle(voxels.begin(), voxels.end(), random.engine());
  return tensor_of(voxels);
}

inline SparseGeometry random_geometry(Random& random) {
  SparseGeometry geometry{.submanifold = random.chance(50)};
  geometry.transposed = !geometry.submanifold && random.chance(30);
  for (int axis = 0; axis < 3; ++axis) {
    geometry.output_padding[axis] = geometry.transposed ? random.between(0, 1) : 0;
    geometry.kernel_size[axis] =
        geometry.submanifold ? random.pick({1, 3, 3, 5}) : random.between(1, 3);
    geometry.stride[axis] = geometry.submanifold ? 1 : random.between(1, 3);
    geometry.padding[axis] = random.between(0, 2);
    geometry.dilation[axis] = random.pick({1, 1, 2});
    geometry.spatial_shape[axis] =
        random.pick<int64_t>({geometry.submanifold ? 2 : 5, 8, 16, 100'000});
  }
  return geometry;
}

inline ReferenceMap inverse_of(const ReferenceMap& map, const Tensor& indices) {
  ReferenceMap inverse;
  for (int64_t row = 0; row < indices.shape[0]; ++row)
    inverse.outputs.push_back(voxel_at(indices, row));
  inverse.pairs.resize(indices.shape[0]);
  for (int64_t row = 0; row < std::ssize(map.pairs); ++row) {
    for (const auto& pair : map.pairs[row])
      inverse.pairs[pair.input_row].push_back({row, pair.tap});
  }
  return inverse;
}

}  // namespace tilery::test
