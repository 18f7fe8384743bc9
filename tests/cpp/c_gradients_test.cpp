// The gradients from C have the results that they have from C++.
#include "c_interface.hpp"

namespace tilery::test {
namespace {

TEST_F(CInterface, SparseGradientsOnDuplicateVoxels) {
  const Tensor indices = integers(DType::int32, {30, 4}, 0, 2);
  const SparseMap own = sparse_map(
      indices, {.spatial_shape = {3, 3, 3}, .kernel_size = {2, 2, 2}, .allow_duplicates = true});
  auto geometry = sized<TilerySparseGeometry>();
  std::ranges::fill(geometry.spatial_shape, 3);
  std::ranges::fill(geometry.kernel_size, 2);
  geometry.allow_duplicates = 1;
  TilerySparseMap* map = nullptr;
  EXPECT_OK(tilery_sparse_map(c(indices), &geometry, nullptr, &map));
  const Tensor features = integers(DType::float32, {30, 5}, -9, 9);
  const Tensor grad_out = integers(DType::float32, {own.out_indices().shape[0], 5}, -9, 9);
  const auto two = [](const Dims& shape) {
    return std::array{Tensor(DType::float32, shape), Tensor(DType::float32, shape)};
  };

  const auto weights = two({5, 2, 2, 2, 5});
  const auto biases = two({5});
  sparse_conv3d_weight_grad({features, grad_out, own, weights[0], biases[0]});
  const TilerySparseConv3dProblem problem{sizeof problem, map, 5, 5, TILERY_FLOAT32};
  EXPECT_OK(tilery_plan_sparse_conv3d_weight_grad(&problem, nullptr, new_plan()));
  const TilerySparseConv3dWeightGradArgs args{sizeof args, c(features),   c(grad_out),
                                              map,         c(weights[1]), c(biases[1])};
  expect_result(tilery_sparse_conv3d_weight_grad, tilery_plan_sparse_conv3d_weight_grad_for, args,
                weights[1], weights[0]);
  EXPECT_TRUE(all_near(biases[1], biases[0], 0));

  const auto means = two(grad_out.shape);
  sparse_avg_pool(features, own, means[0]);
  EXPECT_OK(tilery_sparse_avg_pool(c(features), map, c(means[1]), nullptr));
  EXPECT_TRUE(all_near(means[1], means[0], 0));
  const auto grads = two(features.shape);
  const TilerySparsePoolGradArgs pool{sizeof pool, c(features), c(grad_out), map, c(grads[1])};
  sparse_max_pool_grad(features, grad_out, own, grads[0]);
  EXPECT_OK(tilery_sparse_max_pool_grad(&pool, nullptr));
  EXPECT_TRUE(all_near(grads[1], grads[0], 0));
  sparse_avg_pool_grad(grad_out, own, grads[0]);
  EXPECT_OK(tilery_sparse_avg_pool_grad(&pool, nullptr));
  EXPECT_TRUE(all_near(grads[1], grads[0], 0));
  tilery_free_sparse_map(map);
}

TEST_F(CInterface, GradientsOfRows) {
  const Tensor grad_out = integers(DType::float32, {9, 4}, -9, 9);
  const Tensor repeats = integers(DType::int32, {3}, 1, 3);
  const std::array sums{Tensor(DType::float32, {3, 4}), Tensor(DType::float32, {3, 4})};
  feeds_repeat_grad({grad_out, repeats, sums[0]});
  const TileryFeedsRepeatProblem problem{sizeof problem, 3, 4, 9, TILERY_FLOAT32};
  EXPECT_OK(tilery_plan_feeds_repeat_grad(&problem, nullptr, new_plan()));
  const TileryFeedsRepeatGradArgs args{sizeof args, c(grad_out), c(repeats), c(sums[1])};
  expect_result(tilery_feeds_repeat_grad, tilery_plan_feeds_repeat_grad_for, args, sums[1],
                sums[0]);

  const DispatchSlots found =
      dispatch_slots({.topk_idx = integers(DType::int32, {9, 2}, -1, 3), .num_experts = 4});
  const TensorView slots(found.slots.data(), DType::int32, {9, 2});
  const TensorView sources(found.sources.data(), DType::int32, {std::ssize(found.sources)});
  const Tensor weights = integers(DType::float32, slots.shape, -3, 3);
  const Tensor rows = integers(DType::float32, {sources.shape[0], 4}, -3, 3);
  const std::array grad_rows{Tensor(rows.dtype, rows.shape), Tensor(rows.dtype, rows.shape)};
  const std::array grad_weights{Tensor(rows.dtype, slots.shape), Tensor(rows.dtype, slots.shape)};
  combine_grad({grad_out, slots, sources, weights, grad_rows[0], rows, grad_weights[0]});
  const TileryCombineGradArgs grads{sizeof grads, c(grad_out),     c(slots), c(sources),
                                    c(weights),   c(grad_rows[1]), c(rows),  c(grad_weights[1])};
  EXPECT_OK(tilery_combine_grad(&grads, nullptr));
  EXPECT_TRUE(all_near(grad_rows[1], grad_rows[0], 0));
  EXPECT_TRUE(all_near(grad_weights[1], grad_weights[0], 0));
}

}  // namespace
}  // namespace tilery::test
