// What holds of every planner, on every target.
#include <set>

#include "ops/kernels.hpp"
#include "support.hpp"

namespace tilery::test {
namespace {

int64_t any_size(Random& random, int bits) {
  return random.between(1, int64_t{1} << random.between(0, bits));
}

Plan random_attention(Random& random, const Target& target) {
  AttentionProblem problem{.q_lens = {}, .kv_lens = {}, .kv_heads = any_size(random, 4)};
  problem.q_heads = problem.kv_heads * any_size(random, 3);
  problem.head_dim = any_size(random, 9);
  problem.dtype = random.float_dtype();
  problem.causal = random.pick({Causal::none, Causal::bottom_right, Causal::top_left});
  if (random.chance(30)) problem.window = {any_size(random, 12) - 2, any_size(random, 12) - 2};
  const bool padded = random.chance(30);
  for (int64_t i = any_size(random, 4); i > 0; --i) {
    problem.q_lens.push_back(any_size(random, 13) - random.between(0, 1));
    problem.kv_lens.push_back(any_size(random, 17) - random.between(0, 1));
    if (padded) problem.kv_starts.push_back(random.between(0, problem.kv_lens.back()));
  }
  return plan_attention(problem, target);
}

Plan random_convolution(Random& random, const Target& target) {
  int64_t i = -1;
  const Tensor line = Tensor(DType::int32, {any_size(random, 11), 4}).fill([&] {
    ++i;
    return i % 4 == 3 ? i / 4 : 0;
  });
  const SparseMap map = sparse_map(line, {{3, 3, 4096}, {3, 3, 3}, {1, 1, 2}, {1, 1, 1}});
  return plan_sparse_conv3d({map, any_size(random, 10), any_size(random, 10), random.float_dtype()},
                            target);
}

Target random_target(Random& random) {
  if (random.chance(35)) return random_cpu(random);
  const std::vector<std::string> names = random.chance(35) ? gpu_target_names() : target_names();
  return find_target(names[random.between(0, std::ssize(names) - 1)]);
}

// lut_linear has no plan for Ascend, and sparse_conv3d_pairs none for a GPU.
Plan random_plan(Random& random) {
  const Target target = random_target(random);
  const auto size = [&](int bits) { return any_size(random, bits); };
  const LutMatmulProblem product{
      size(13), size(16), size(16), random.pick({1, 2, 4}), {size(12), size(12)}};
  switch (random.between(0, 8)) {
    case 0: return plan_lut_matmul(product, target);
    case 1: return plan_feeds_repeat({size(30), size(20), size(30), random.float_dtype()}, target);
    case 2:
      if (target.kind == TargetKind::cuda) break;
      return plan_sparse_conv3d_pairs({size(24), {size(5), size(5), size(5)}}, target);
    case 3: return random_convolution(random, target);
    case 4: {
      const int64_t ranks = size(9);
      return plan_dispatch_layout({size(22), size(5), ranks * size(4), ranks}, target);
    }
    case 5:
      if (target.kind == TargetKind::ascend) break;
      return plan_lut_linear(product, target);
    default: break;
  }
  return random_attention(random, target);
}

TEST(Planners, NeverYieldAFindingButAnyDamageDoes) {
  std::set<std::pair<std::string, TargetKind>> reached;
  std::set<std::string> names;
  for (const KernelList& list : ops::all_kernel_lists()) {
    for (const Kernel* kernel : list.kernels) names.insert(kernel->name());
  }
  int plans = 0;
  for_each_seed(3000, [&](Random& random) {
    const Plan plan = random_plan(random);
    reached.emplace(plan.tiling().op, plan.tiling().target.kind);
    ++plans;
    SCOPED_TRACE(plan.tiling().op + " on " + plan.tiling().target.name);
    for (const Finding& finding : check(plan)) ADD_FAILURE() << finding.message;
    EXPECT_TRUE(names.contains(plan.tiling().kernel)) << plan.tiling().kernel;
    if (plan.tiling().tiles.empty()) return;

    const int64_t victim = random.between(0, std::ssize(plan.tiling().tiles) - 1);
    Tiling dropped = plan.tiling();
    dropped.tiles.erase(dropped.tiles.begin() + victim);
    EXPECT_FALSE(check(dropped).empty());

    Tiling doubled = plan.tiling();
    doubled.tiles.push_back(doubled.tiles[victim]);
    EXPECT_FALSE(check(doubled).empty());

    Tiling shifted = plan.tiling();
    const int64_t axis = random.between(0, std::ssize(shifted.space.axes) - 1);
    const int64_t step = random.pick({-1, 1});
    shifted.tiles[victim].box.begin[axis] += step;
    shifted.tiles[victim].box.end[axis] += step;
    EXPECT_FALSE(check(shifted).empty());
  });
  if (plans < 3000) return;  // Emulated CPUs get fewer.
  EXPECT_EQ(reached.size(), 7 * 3 - 2);
}

}  // namespace
}  // namespace tilery::test
