// The gradient of a weight; and pools and dense(), each with its own.
#include <cmath>
#include <numeric>

#include "ops/sparse_conv3d/dense.hpp"
#include "sparse_cases.hpp"

namespace tilery::test {
namespace {

Tensor rounded(DType dtype, const Dims& shape, const std::vector<double>& values) {
  auto next = values.begin();
  return Tensor(dtype, shape).fill([&] { return *next++; });
}

TEST(SparseWeightGradKernels, MatchTheDefinitionAndKeepTheirBitsOnAnyCoresAndCaches) {
  for_each_kernel("sparse_conv3d_weight_grad", 40, [](Random& random) {
    const MapCase sample(random, random_geometry(random));
    const SparseMap map = sample.build();
    const DType dtype = random.float_dtype();
    const bool small = map.num_pairs() < 100 && sample.taps() < 30;
    const int64_t in = random.pick({0, 1, 16, 35, small ? 200 : 7});
    const int64_t out = random.pick({0, 1, 7, 16, small ? 199 : 9});
    const Tensor features = small_numbers(random, dtype, {sample.inputs, in});
    const Tensor grad_out = small_numbers(random, dtype, {sample.outputs, out});
    const std::vector<double> inputs = features.values();
    std::vector<double> weight(out * sample.taps() * in);
    std::vector<double> bias(out);
    for (int64_t i = 0; i < grad_out.size(); ++i) {
      const double grad = grad_out[i];
      bias[i % out] += grad;
      for (const auto& [row, tap] : sample.wanted.pairs[i / out]) {
        for (int64_t c = 0; c < in; ++c)
          weight[(i % out * sample.taps() + tap) * in + c] += grad * inputs[row * in + c];
      }
    }

    const auto differentiate = [&] {
      const std::array found{Tensor(dtype, sample.weight_shape(out, in)), Tensor(dtype, {out})};
      const SparseConv3dWeightGradArgs args{features, grad_out, map, found[0], found[1]};
      run_checked(plan_sparse_conv3d_weight_grad(problem_of(args), random_cpu(random)), args);
      return found;
    };
    const auto found = differentiate();
    EXPECT_TRUE(all_near(found[0], rounded(dtype, found[0].shape, weight), 0));
    EXPECT_TRUE(all_near(found[1], rounded(dtype, {out}, bias), 0));

    grad_out.fill([&] { return random.normal(); });
    const auto first = differentiate();
    const auto second = differentiate();
    for (const int i : {0, 1}) EXPECT_TRUE(all_near(first[i], second[i], 0));
  });
}

// Each element has a value of its own, so that there are no ties.
Tensor all_different(Random& random, const Dims& shape) {
  std::vector<double> values(element_count(shape));
  std::iota(values.begin(), values.end(), -100);
  std::shuffle(values.begin(), values.end(), random.engine());
  return rounded(DType::float32, shape, values);
}

TEST(SparsePools, AndTheirGradientsMatchTheDefinition) {
  for_each_isa_and_seed(30, [](Random& random) {
    const MapCase sample(random, random_geometry(random));
    const SparseMap map = sample.build();
    const int64_t channels = random.pick({0, 1, 5, 19});
    const Tensor features = all_different(random, {sample.inputs, channels});
    const Tensor grad_out = small_numbers(random, DType::float32, {sample.outputs, channels});
    std::vector<double> highest(grad_out.size(), -INFINITY);
    std::vector<double> mean(grad_out.size());
    std::vector<double> highest_grad(features.size());
    std::vector<double> mean_grad(features.size());
    for (int64_t i = 0; i < grad_out.size(); ++i) {
      const auto& pairs = sample.wanted.pairs[i / channels];
      const auto count = static_cast<double>(greater(std::ssize(pairs), 1));
      int64_t winner = -1;
      for (const auto& pair : pairs) {
        const int64_t at = pair.input_row * channels + i % channels;
        if (features[at] > highest[i]) highest[i] = features[winner = at];
        mean[i] += features[at];
        mean_grad[at] += grad_out[i] / count;
      }
      mean[i] /= count;
      if (winner >= 0) highest_grad[winner] += grad_out[i];
    }

    const Tensor out(DType::float32, grad_out.shape);
    const Tensor grad(DType::float32, features.shape);
    sparse_max_pool(features, map, out);
    EXPECT_EQ(out.values(), highest);
    sparse_max_pool_grad(features, grad_out, map, grad);
    EXPECT_EQ(grad.values(), highest_grad);
    sparse_avg_pool(features, map, out);
    EXPECT_TRUE(all_near(out, rounded(out.dtype, out.shape, mean), 0));
    sparse_avg_pool_grad(grad_out, map, grad);
    // Up to 125 terms of at most 3, each rounded twice.
    EXPECT_TRUE(all_near(grad, rounded(grad.dtype, grad.shape, mean_grad),
                         2 * 125 * 3 * epsilon(DType::float32)));
  });
}

TEST(SparsePools, GiveATiesGradientToTheFirstTapInAnyDtype) {
  for_each_isa_and_seed(6, [](Random& random) {
    const DType dtype = random.float_dtype();
    const SparseMap map = sparse_map(tensor_of({{0, 0, 0, 2}, {0, 0, 0, 1}, {0, 0, 0, 0}}),
                                     {.spatial_shape = {1, 1, 3}, .kernel_size = {1, 1, 3}});
    const Tensor features =
        rounded(dtype, {3, 3}, {5, -INFINITY, 1, 5, -INFINITY, NAN, 2, -INFINITY, 3});
    const Tensor grad(dtype, {3, 3});
    sparse_max_pool_grad(features, rounded(dtype, {1, 3}, {1, 2, 3}), map, grad);
    EXPECT_EQ(grad.values(), (std::vector<double>{0, 0, 0, 1, 0, 3, 0, 2, 0}));
  });
}

TEST(SparseDense, WritesTheLastRowOfEachCellAndReadsOnlyThatBack) {
  for_each_seed(20, [](Random& random) {
    const Tensor indices = random_voxels(random, {2, 3, 14}, random.chance(50));
    const DType dtype = random.pick({DType::int8, DType::float16, DType::int32, DType::float64});
    const int64_t channels = random.pick({0, 1, 5});
    const int64_t cells = int64_t{2} * 3 * 14;
    const bool first = random.chance(50);
    const Tensor rows = small_numbers(random, dtype, {indices.shape[0], channels}, 99);
    const Tensor grid(dtype, first ? Dims{64, channels, 2, 3, 14} : Dims{64, 2, 3, 14, channels});
    std::vector<double> wanted(grid.size());
    std::vector<double> wanted_back(rows.size());
    std::set<int64_t> taken;
    for (int64_t i = rows.size() - 1; i >= 0; --i) {
      const auto [batch, d, h, w] = voxel_at(indices, i / channels);
      const int64_t cell = (d * 3 + h) * 14 + w;
      const int64_t at = batch * cells * channels +
                         (first ? i % channels * cells + cell : cell * channels + i % channels);
      if (taken.insert(at).second) wanted[at] = wanted_back[i] = rows[i];
    }
    write_dense({rows, indices, grid, first});
    EXPECT_EQ(grid.values(), wanted);
    const Tensor back(dtype, rows.shape);
    read_dense({back, indices, grid, first});
    EXPECT_EQ(back.values(), wanted_back);
  });
}

}  // namespace
}  // namespace tilery::test
