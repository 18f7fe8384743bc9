#include "on_gpu.hpp"
#include "sparse_cases.hpp"

namespace tilery::test {
namespace {

// Small whole numbers, whose sums are exact in any order.
TEST(GpuSparseConv, MapsConvolutionsAndPoolsEqualTheCpus) {
  for_each_gpu_kernel("sparse_conv3d", 24, [](Random& random) {
    SparseGeometry geometry = random_geometry(random);
    geometry.kernel_size[0] = lesser(geometry.kernel_size[0], geometry.transposed ? 1 : 3);
    const Tensor indices = random_voxels(random, geometry.spatial_shape);
    SparseMap wanted = sparse_map(indices, geometry);
    SparseMap map = sparse_map(indices.on_gpu(0), geometry);
    int64_t inputs = indices.shape[0];
    if (random.chance(30)) {
      inputs = wanted.out_indices().shape[0];
      wanted = wanted.inverse();
      map = map.inverse();
    }
    const int64_t outputs = wanted.out_indices().shape[0];
    ASSERT_EQ(map.out_indices().shape[0], outputs);
    EXPECT_EQ(map.num_pairs(), wanted.num_pairs());
    for (int64_t row = 0; row < outputs; ++row) {
      ASSERT_EQ(voxel_at(map.out_indices(), row), voxel_at(wanted.out_indices(), row));
    }

    const DType dtype = random.float_dtype();
    const auto [depth, height, width] = geometry.kernel_size;
    const bool small = outputs * depth * height * width < 2000;
    const int64_t before = random.pick({0, 3, 8, small ? 24 : 8});
    const int64_t after = random.pick({5, 16, small ? 24 : 16, small ? 70 : 8});
    const Tensor features = random_integers(random, dtype, {inputs, before}, -2, 2);
    const Tensor weight =
        random_integers(random, dtype, {after, depth, height, width, before}, -2, 2);
    const Tensor bias = random_integers(random, dtype, {after}, -2, 2);
    const Tensor expected(dtype, {outputs, after});
    const Tensor out(dtype, {outputs, after});
    const bool relu = random.chance(30);
    sparse_conv3d({features, weight, wanted, expected, bias, relu});
    const SparseConv3dArgs args{features.on_gpu(0), weight.on_gpu(0), map,
                                out.on_gpu(0),      bias.on_gpu(0),   relu};
    run_checked(plan_sparse_conv3d(problem_of(args), gpu_target()), args);
    EXPECT_TRUE(all_near(out, expected, 0));

    const Tensor highest(dtype, {outputs, before});
    const Tensor pooled(dtype, {outputs, before});
    sparse_max_pool(features, wanted, highest);
    sparse_max_pool(features.on_gpu(0), map, pooled.on_gpu(0));
    EXPECT_TRUE(all_near(pooled, highest, 0));
  });
}

TEST(GpuSparseConv, RefusesBadVoxelsInTheCpusWords) {
  for (const Voxel& bad : {Voxel{0, 1, 2, 3}, Voxel{0, 0, 9, 0}, Voxel{-1, 0, 0, 0}}) {
    for (const bool submanifold : {true, false}) {
      const Tensor indices = tensor_of({{0, 1, 2, 3}, {1, 1, 1, 1}, bad});
      const SparseGeometry geometry{
          .spatial_shape = {9, 9, 9}, .kernel_size = {3, 3, 3}, .submanifold = submanifold};
      const std::string text = refusal([&] { sparse_map(indices.on_gpu(0), geometry); });
      EXPECT_TRUE(mentions(text, "indices[2]"));
      EXPECT_EQ(text, refusal([&] { sparse_map(indices, geometry); }));
    }
  }
}

}  // namespace
}  // namespace tilery::test
