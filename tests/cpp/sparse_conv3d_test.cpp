#include "ops/sparse_conv3d/grid.hpp"
#include "sparse_cases.hpp"

namespace tilery::test {
namespace {

TEST(SparseConvKernels, MatchTheReferenceAndKeepTheirBitsOnAnyNumberOfCores) {
  for_each_kernel("sparse_conv3d", 120, [](Random& random) {
    const MapCase sample(random, random_geometry(random));
    const ReferenceMap& wanted = sample.wanted;
    const SparseMap map = sample.build();
    ASSERT_EQ(map.out_indices().shape[0], sample.outputs);
    int64_t pairs = 0;
    for (int64_t row = 0; row < sample.outputs; ++row) {
      ASSERT_TRUE(sample.tabled || voxel_at(map.out_indices(), row) == wanted.outputs[row]);
      pairs += std::ssize(wanted.pairs[row]);
    }
    EXPECT_EQ(map.num_pairs(), pairs);

    const DType dtype = random.float_dtype();
    const int64_t in = random.pick({0, 1, 4, 16, 35, pairs < 300 ? 530 : 7});
    const int64_t out = random.pick({1, 16, 24, 40, 70});
    const Tensor features = small_numbers(random, dtype, {sample.inputs, in}, 9);
    const bool swapped = random.chance(30);
    const Tensor weight = small_numbers(
        random, dtype, swapped ? sample.weight_shape(in, out) : sample.weight_shape(out, in), 9);
    const Tensor bias = small_numbers(random, dtype, {out}, 9);
    const Tensor expected(dtype, {sample.outputs, out});
    SparseConv3dArgs args{features, swapped ? with_ends_swapped(weight) : weight, map, expected};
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

    features.fill([&] { return random.normal(); });
    EXPECT_TRUE(all_near(convolve(), convolve(), 0));
  });
}

TEST(SparseGrids, OfAnyRankHaveThePairsOfTheReference) {
  for_each_seed(40, [](Random& random) {
    const SparseGeometry geometry = random_geometry(random);
    const Tensor indices = random_voxels(random, geometry.spatial_shape, true);
    GridGeometry grid{64, {}};
    for (int axis = 0; axis < 3; ++axis) {
      grid.axes.push_back({{1, 1, geometry.spatial_shape[axis]},
                           {1, 1, geometry.kernel_size[axis]},
                           {1, 1, geometry.stride[axis]},
                           {0, 0, geometry.padding[axis]},
                           {1, 1, geometry.dilation[axis]},
                           geometry.submanifold,
                           geometry.transposed,
                           {0, 0, geometry.output_padding[axis]}});
    }
    const ReferenceMap wanted = reference_map(indices, geometry);
    const GridPairs found = find_grid_pairs(indices, grid);
    std::multiset<std::array<int64_t, 3>> wanted_pairs;
    std::vector<int32_t> wanted_indices;
    for (int64_t row = 0; row < std::ssize(wanted.outputs); ++row) {
      for (const auto& [input, tap] : wanted.pairs[row]) wanted_pairs.insert({tap, input, row});
      for (const int64_t at : wanted.outputs[row])
        wanted_indices.push_back(static_cast<int32_t>(at));
    }
    if (geometry.submanifold) wanted_indices.clear();
    EXPECT_EQ(found.out_indices, wanted_indices);
    std::multiset<std::array<int64_t, 3>> pairs;
    const PairTable& table = found.table;
    for (int64_t i = 0, half = table.taps * table.room; i < half; ++i) {
      if (table.rows[i] >= 0) pairs.insert({i / table.room, table.rows[i], table.rows[half + i]});
    }
    EXPECT_EQ(pairs, wanted_pairs);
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
