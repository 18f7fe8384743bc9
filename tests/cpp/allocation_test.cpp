// `run` allocates nothing.
#include <atomic>
#include <cstdlib>
#include <new>

#include "support.hpp"
#include "tilery/tilery.h"

namespace {
std::atomic<int64_t> allocations = 0;
}

[[gnu::noinline]] void* operator new(size_t bytes) {
  ++allocations;
  if (void* memory = std::malloc(bytes)) return memory;
  throw std::bad_alloc();
}
[[gnu::noinline]] void* operator new(size_t bytes, const std::nothrow_t& /*tag*/) noexcept {
  ++allocations;
  return std::malloc(bytes);
}
[[gnu::noinline]] void operator delete(void* memory) noexcept { std::free(memory); }
[[gnu::noinline]] void operator delete(void* memory, size_t /*bytes*/) noexcept {
  std::free(memory);
}

namespace tilery::test {
namespace {

Tensor zeros(DType dtype, const Dims& shape) {
  return Tensor(dtype, shape).fill([] { return 0; });
}

template <class Args, class Planner>
int64_t allocations_in_run(const Args& args, const Planner& planner) {
  Target target = host_target();
  target.cores = target.vector_cores = 5;
  const int64_t before_planning = allocations;
  const Plan plan = planner(problem_of(args), target);
  EXPECT_GT(allocations, before_planning) << "the counter does not count";
  std::vector<std::byte> workspace(plan.workspace_bytes());
  const int64_t before = allocations;
  run(plan, args, {.workspace = workspace});
  return allocations - before;
}

TEST(Allocation, NoneInAnyRun) {
  const Tensor q = zeros(DType::float32, {1, 4, 64});
  const Tensor kv = zeros(DType::float32, {9000, 1, 64});
  EXPECT_EQ(allocations_in_run(AttentionArgs{q, kv, kv, Tensor(q.dtype, q.shape)}, plan_attention),
            0);

  const Tensor half = zeros(DType::bfloat16, {1, 4, 64});
  const Tensor out(half.dtype, half.shape);
  AttentionArgs with_sinks{half, half, half, out};
  const Tensor sinks = zeros(DType::bfloat16, {4});
  with_sinks.sinks = sinks;
  EXPECT_EQ(allocations_in_run(with_sinks, plan_attention), 0);

  const Tensor x = zeros(DType::int8, {9, 64});
  const LutWeights weights =
      lut_pack(zeros(DType::uint8, {80, 64}), zeros(DType::int8, {1, 1, 4}), 2, {80, 64});
  EXPECT_EQ(
      allocations_in_run(LutMatmulArgs{x, weights, Tensor(DType::int32, {9, 80})}, plan_lut_matmul),
      0);

  const Tensor voxel = zeros(DType::int32, {1, 4});
  const SparseMap map = sparse_map(voxel, {.spatial_shape = {1, 1, 1}, .kernel_size = {1, 1, 1}});
  const Tensor features = zeros(DType::float32, {1, 8});
  EXPECT_EQ(allocations_in_run(SparseConv3dArgs{features, zeros(DType::float32, {8, 1, 1, 1, 8}),
                                                map, Tensor(DType::float32, {1, 8})},
                               plan_sparse_conv3d),
            0);
  EXPECT_EQ(allocations_in_run(SparseConv3dWeightGradArgs{features, features, map,
                                                          Tensor(DType::float32, {8, 1, 1, 1, 8})},
                               plan_sparse_conv3d_weight_grad),
            0);
  EXPECT_EQ(allocations_in_run(FeedsRepeatGradArgs{features, zeros(DType::int32, {3}),
                                                   Tensor(DType::float32, {3, 8})},
                               plan_feeds_repeat_grad),
            0);
  EXPECT_EQ(allocations_in_run(SparseConv3dPairsArgs{voxel,
                                                     {1, 1, 1},
                                                     1,
                                                     {1, 1, 1},
                                                     {1, 1, 1},
                                                     {0, 0, 0},
                                                     Tensor(DType::int32, {1}),
                                                     Tensor(DType::int32, {1, 4})},
                               plan_sparse_conv3d_pairs),
            0);

  EXPECT_EQ(allocations_in_run(
                DispatchLayoutArgs{voxel, 4, 2, Tensor(DType::int32, {2}),
                                   Tensor(DType::int32, {4}), Tensor(DType::boolean, {1, 2})},
                plan_dispatch_layout),
            0);
  EXPECT_EQ(allocations_in_run(FeedsRepeatArgs{features, zeros(DType::int32, {1}), 3,
                                               Tensor(DType::float32, {3, 8})},
                               plan_feeds_repeat),
            0);
}

TEST(Allocation, NoneInACallFromC) {
  const int64_t one = 1;
  const TileryAttentionProblem problem{
      sizeof problem, 1, &one, &one, 1, 1,       1, TILERY_FLOAT32, 0, 0, nullptr,
      nullptr,        0, 0,    0,    0, nullptr, 0};
  TileryPlan* plan = nullptr;
  ASSERT_EQ(tilery_plan_attention(&problem, nullptr, &plan), TILERY_OK);
  std::array<float, 2> values{3, 0};
  const TileryTensor in{values.data(), TILERY_FLOAT32, 3, {1, 1, 1}, nullptr, TILERY_CPU};
  const TileryTensor out{&values[1], TILERY_FLOAT32, 3, {1, 1, 1}, nullptr, TILERY_CPU};
  TileryAttentionArgs args{};
  args.struct_size = sizeof args;
  args.q = args.k = args.v = &in;
  args.out = &out;
  std::vector<std::byte> workspace(1 << 16);
  const TileryContext context{sizeof context, workspace.data(), 1 << 16, nullptr,
                              nullptr,        nullptr,          0};
  const int64_t before = allocations;
  EXPECT_EQ(tilery_attention(plan, &args, &context), TILERY_OK);
  EXPECT_EQ(allocations, before);
  EXPECT_EQ(values[1], 3);
  tilery_free_plan(plan);
}

}  // namespace
}  // namespace tilery::test
