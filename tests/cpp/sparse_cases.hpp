#pragma once

#include <set>

#include "ops/sparse_conv3d/pair_table.hpp"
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
inline Tensor random_voxels(Random& random, const Size3& grid, bool duplicates = false) {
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
  for (int64_t i = duplicates ? std::ssize(voxels) / 3 : 0; i > 0; --i)
    voxels.push_back(voxels[random.between(0, std::ssize(voxels) - 1)]);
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
  geometry.allow_duplicates = random.chance(30);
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

// A map of any kind, beside the reference's.
struct MapCase {
  explicit MapCase(Random& random, const SparseGeometry& given)
      : geometry(given),
        indices(random_voxels(random, given.spatial_shape, given.allow_duplicates)),
        inverted(random.chance(25)),
        tabled(random.chance(20)),
        wanted(reference_map(indices, given)),
        inputs(inverted ? std::ssize(wanted.outputs) : indices.shape[0]) {
    if (inverted) wanted = inverse_of(wanted, indices);
    outputs = std::ssize(wanted.outputs);
  }

  SparseMap build(int device = kOnHost) const {
    SparseMap map = sparse_map(indices.on_gpu(device), geometry);
    if (tabled) {
      const PairTable table = table_of(map);
      map = map_of_table({table.rows.data(), DType::int32, table.shape()}, indices.shape[0],
                         map.out_indices().shape[0], device);
    }
    return inverted ? map.inverse() : map;
  }

  int64_t taps() const { return volume_of(geometry.kernel_size); }

  Dims weight_shape(int64_t out, int64_t in) const {
    const auto [depth, height, width] = geometry.kernel_size;
    return tabled ? Dims{out, 1, 1, taps(), in} : Dims{out, depth, height, width, in};
  }

  SparseGeometry geometry;
  Tensor indices;
  bool inverted;
  bool tabled;
  ReferenceMap wanted;
  int64_t inputs;
  int64_t outputs = 0;
};

// Small whole numbers, whose float32 sums are exact in any order.
inline Tensor small_numbers(Random& random, DType dtype, const Dims& shape, int64_t most = 3) {
  return Tensor(dtype, shape).fill([&] { return random.between(-most, most); });
}

inline TensorView with_ends_swapped(TensorView weight) {
  std::swap(weight.shape[0], weight.shape[4]);
  std::swap(weight.strides[0], weight.strides[4]);
  return weight;
}

}  // namespace tilery::test
