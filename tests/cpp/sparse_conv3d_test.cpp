#include <cmath>

#include "sparse_cases.hpp"

namespace tilery::test {
namespace {

TEST(SparseConvKernels, MatchTheReferenceAndKeepTheirBitsOnAnyNumberOfCores) {
  for_each_kernel("sparse_conv3d", 120, [](Random& random) {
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
  for_each_kernel("sparse_map, sparse_conv3d_pairs", 100, [](Random& random) {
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
