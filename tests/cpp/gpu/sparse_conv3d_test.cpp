#include "on_gpu.hpp"
#include "ops/sparse_conv3d/dense.hpp"
#include "sparse_cases.hpp"

namespace tilery::test {
namespace {

// The shim has a thread for each CUDA thread, so kernels stay small.
MapCase small_case(Random& random, int64_t most_taps) {
  SparseGeometry geometry = random_geometry(random);
  geometry.kernel_size[0] = lesser(geometry.kernel_size[0], geometry.transposed ? 1 : 3);
  for (int axis = 0; volume_of(geometry.kernel_size) > most_taps; ++axis)
    geometry.kernel_size[axis] = 1;
  return MapCase(random, geometry);
}

TEST(GpuSparseConv, MapsAndConvolutionsEqualTheCpus) {
  for_each_gpu_kernel("sparse_conv3d", 24, [](Random& random) {
    const MapCase sample = small_case(random, 75);
    const SparseMap wanted = sample.build();
    const SparseMap map = sample.build(0);
    const int64_t outputs = sample.outputs;
    ASSERT_EQ(map.out_indices().shape[0], outputs);
    EXPECT_EQ(map.num_pairs(), wanted.num_pairs());
    for (int64_t row = 0; row < outputs && !sample.tabled; ++row) {
      ASSERT_EQ(voxel_at(map.out_indices(), row), voxel_at(wanted.out_indices(), row));
    }

    const DType dtype = random.float_dtype();
    const bool small = outputs * sample.taps() < 2000;
    const int64_t before = random.pick({0, 3, 8, small ? 24 : 8});
    const int64_t after = random.pick({5, 16, small ? 24 : 16, small ? 70 : 8});
    const Tensor features = small_numbers(random, dtype, {sample.inputs, before}, 2);
    const bool swapped = random.chance(30);
    const Tensor stored = small_numbers(
        random, dtype,
        swapped ? sample.weight_shape(before, after) : sample.weight_shape(after, before), 2);
    const TensorView weight = swapped ? with_ends_swapped(stored) : stored;
    const Tensor bias = small_numbers(random, dtype, {after}, 2);
    const Tensor expected(dtype, {outputs, after});
    const Tensor out(dtype, {outputs, after});
    const bool relu = random.chance(30);
    sparse_conv3d({features, weight, wanted, expected, bias, relu});
    const SparseConv3dArgs args{features.on_gpu(0), weight.on_gpu(0), map,
                                out.on_gpu(0),      bias.on_gpu(0),   relu};
    run_checked(plan_sparse_conv3d(problem_of(args), gpu_target()), args);
    EXPECT_TRUE(all_near(out, expected, 0));
  });
}

TEST(GpuSparseConv, WeightGradientsEqualTheCpus) {
  for_each_gpu_kernel("sparse_conv3d_weight_grad", 12, [](Random& random) {
    const MapCase sample = small_case(random, 5);
    const DType dtype = random.float_dtype();
    const int64_t in = random.pick({0, 3, 8, sample.outputs < 70 ? 66 : 5});
    const int64_t out = random.pick({5, 16, sample.outputs < 70 ? 70 : 1});
    const Tensor features = small_numbers(random, dtype, {sample.inputs, in});
    const Tensor grad_out = small_numbers(random, dtype, {sample.outputs, out});
    const Dims shape = sample.weight_shape(out, in);
    const std::array weights{Tensor(dtype, shape), Tensor(dtype, shape)};
    const std::array biases{Tensor(dtype, {out}), Tensor(dtype, {out})};
    sparse_conv3d_weight_grad({features, grad_out, sample.build(), weights[0], biases[0]});
    SparseConv3dWeightGradArgs args{features, grad_out, sample.build(0), weights[1], biases[1]};
    send_to_gpu(args.features, args.grad_out, args.grad_weight, args.grad_bias);
    run_checked(plan_sparse_conv3d_weight_grad(problem_of(args), gpu_target()), args);
    EXPECT_TRUE(all_near(weights[1], weights[0], 0));
    EXPECT_TRUE(all_near(biases[1], biases[0], 0));
  });
}

TEST(GpuSparseConv, AWeightGradientAddsUpItsParts) {
  Random random(0);
  std::vector<Voxel> line(1100);
  for (int64_t i = 0; i < std::ssize(line); ++i) line[i] = {0, 0, 0, i * 3 / 2};
  const Tensor indices = tensor_of(line);
  const SparseGeometry geometry{.spatial_shape = {1, 1, 2000}, .kernel_size = {1, 1, 2}};
  const SparseMap map = sparse_map(indices, geometry);
  const Tensor features = small_numbers(random, DType::float32, {indices.shape[0], 2});
  const Tensor grad_out = small_numbers(random, DType::float32, {map.out_indices().shape[0], 3});
  const Tensor expected(DType::float32, {3, 1, 1, 2, 2});
  const Tensor found(DType::float32, expected.shape);
  sparse_conv3d_weight_grad({features, grad_out, map, expected});
  sparse_conv3d_weight_grad({features.on_gpu(0), grad_out.on_gpu(0),
                             sparse_map(indices.on_gpu(0), geometry), found.on_gpu(0)});
  EXPECT_TRUE(all_near(found, expected, 0));
}

TEST(GpuSparsePools, AndTheirGradientsEqualTheCpus) {
  for_each_seed(12, [](Random& random) {
    const MapCase sample = small_case(random, 9);
    const DType dtype = random.float_dtype();
    const int64_t channels = random.pick({0, 1, 3, 3});
    const Tensor features = small_numbers(random, dtype, {sample.inputs, channels});
    const Tensor grad_out = small_numbers(random, dtype, {sample.outputs, channels});
    const auto results_on = [&](int device) {
      const SparseMap map = sample.build(device);
      const std::array found{Tensor(dtype, grad_out.shape), Tensor(dtype, grad_out.shape),
                             Tensor(dtype, features.shape), Tensor(dtype, features.shape)};
      sparse_max_pool(features.on_gpu(device), map, found[0].on_gpu(device));
      sparse_avg_pool(features.on_gpu(device), map, found[1].on_gpu(device));
      sparse_max_pool_grad(features.on_gpu(device), grad_out.on_gpu(device), map,
                           found[2].on_gpu(device));
      sparse_avg_pool_grad(grad_out.on_gpu(device), map, found[3].on_gpu(device));
      return found;
    };
    const auto expected = results_on(kOnHost);
    const auto found = results_on(0);
    for (int i = 0; i < 4; ++i) EXPECT_TRUE(all_near(found[i], expected[i], 0)) << i;
  });
}

TEST(GpuSparseDense, EqualsTheCpusAndReportsARowOutsideTheGrid) {
  for_each_seed(6, [](Random& random) {
    const Tensor indices = Tensor(DType::int32, {random.pick({0, 9, 40}), 3}).fill([&] {
      return random.between(0, 2);
    });
    const DType dtype = random.pick({DType::int8, DType::float16, DType::int32, DType::float64});
    const Tensor rows = small_numbers(random, dtype, {indices.shape[0], 3}, 99);
    const bool first = random.chance(50);
    const auto results_on = [&](int device) {
      const std::array found{Tensor(dtype, {3, 3, 3, 3}), Tensor(dtype, rows.shape)};
      write_dense({rows.on_gpu(device), indices.on_gpu(device), found[0].on_gpu(device), first});
      read_dense({found[1].on_gpu(device), indices.on_gpu(device), found[0].on_gpu(device), first});
      return found;
    };
    const auto expected = results_on(kOnHost);
    const auto found = results_on(0);
    for (const int i : {0, 1}) EXPECT_TRUE(all_near(found[i], expected[i], 0));
    EXPECT_EQ(reported(), "");
    if (indices.size() == 0) return;
    write_element(indices, 4, 3);
    write_dense({rows.on_gpu(0), indices.on_gpu(0), found[0].on_gpu(0), first});
    EXPECT_TRUE(mentions(reported(), "indices[1][1] is 3"));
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
