#include <cmath>
#include <set>

#include "ops/sparse_conv3d/reference.hpp"
#include "support.hpp"

namespace tilery::test {
namespace {

using namespace ops::sparse_conv3d;

Tensor tensor_of(const std::vector<Voxel>& voxels) {
  int64_t i = -1;
  return Tensor(DType::int32, {std::ssize(voxels), 4}).fill([&] {
    ++i;
    return voxels[i / 4][i % 4];
  });
}

// A cluster at the far corner of the grid.
Tensor random_voxels(Random& random, const Size3& grid) {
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

SparseGeometry random_geometry(Random& random) {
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

ReferenceMap inverse_of(const ReferenceMap& map, const Tensor& indices) {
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

TEST(SparseConvKernels, MatchTheReferenceAndKeepTheirBitsOnAnyNumberOfCores) {
  for_each_isa_and_seed(120, [](Random& random) {
    const SparseGeometry geometry = random_geometry(random);
    const Tensor indices = random_voxels(random, geometry.spatial_shape);
    ReferenceMap wanted = reference_map(indices, geometry);
    SparseMap map = sparse_map(indices, geometry);
    int64_t inputs = indices.shape[0];
    if (random.chance(25)) {
      inputs = std::ssize(wanted.outputs);
      wanted = inverse_of(wanted, indices);
      map = map.inverse();
    }
    ASSERT_EQ(map.out_indices().shape[0], std::ssize(wanted.outputs));
    int64_t pairs = 0;
    for (int64_t row = 0; row < std::ssize(wanted.outputs); ++row) {
      ASSERT_EQ(voxel_at(map.out_indices(), row), wanted.outputs[row]);
      pairs += std::ssize(wanted.pairs[row]);
    }
    EXPECT_EQ(map.num_pairs(), pairs);

    const DType dtype = random.float_dtype();
    const int64_t in = random.pick({0, 1, 4, 16, 35, pairs < 300 ? 530 : 7});
    const int64_t out = random.pick({1, 16, 24, 40, 70});
    const auto values = [&](const Dims& shape) {
      // Small whole numbers, so that float32 sums are exact in any order.
      return Tensor(dtype, shape).fill([&] { return random.between(-9, 9); });
    };
    const Size3& kernel = geometry.kernel_size;
    const Tensor features = values({inputs, in});
    const Tensor weight = values({out, kernel[0], kernel[1], kernel[2], in});
    const Tensor bias = values({out});
    const Tensor expected(dtype, {std::ssize(wanted.outputs), out});
    SparseConv3dArgs args{.features = features, .weight = weight, .map = map, .out = expected};
    if (random.chance(50)) args.bias = bias;
    args.relu = random.chance(30);
    reference(args, wanted);

    const auto convolve = [&] {
      const Tensor result(dtype, expected.shape);
      args.out = result;
      run_checked(plan_sparse_conv3d(problem_of(args), random_cpu(random)), args);
      return result;
    };
    EXPECT_TRUE(all_near(convolve(), expected, 0));

    const Tensor pooled(dtype, {expected.shape[0], in});
    sparse_max_pool(features, map, pooled);
    for (int64_t i = 0; i < pooled.size(); ++i) {
      double highest = -INFINITY;
      for (const auto& pair : wanted.pairs[i / in])
        highest = std::max(highest, features[pair.input_row * in + i % in]);
      ASSERT_EQ(pooled[i], highest);
    }

    features.fill([&] { return random.normal(); });
    EXPECT_TRUE(all_near(convolve(), convolve(), 0));
  });
}

TEST(SparsePairsKernels, EqualTheReference) {
  for_each_isa_and_seed(100, [](Random& random) {
    const SparseGeometry geometry = random_geometry(random);
    const Tensor indices = random_voxels(random, {9, 12, 14});
    const int64_t slots = indices.shape[0] * volume_of(geometry.kernel_size);
    const Tensor expected_keys(DType::int32, {slots});
    const Tensor expected_pairs(DType::int32, {slots, 4});
    SparseConv3dPairsArgs args{
        .indices = indices,
        .kernel_size = geometry.kernel_size,
        .batch_size = 64,
        .out_spatial_shape = {random.between(1, 9), 12, random.between(4, 20)},
        .stride = geometry.stride,
        .padding = geometry.padding,
        .indices_out = expected_keys,
        .indices_pair = expected_pairs};
    reference(args);
    const Tensor keys = Tensor(DType::int32, {slots}).fill([] { return -7; });
    const Tensor pairs = Tensor(DType::int32, {slots, 4}).fill([] { return -7; });
    args.indices_out = keys;
    args.indices_pair = pairs;
    run_checked(plan_sparse_conv3d_pairs(problem_of(args), random_cpu(random)), args);
    EXPECT_TRUE(all_near(keys, expected_keys, 0));
    EXPECT_TRUE(all_near(pairs, expected_pairs, 0));
  });
}

}  // namespace
}  // namespace tilery::test
