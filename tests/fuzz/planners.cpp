// Every planner, on any problem and target, either refuses or gives a sound plan.
#include "fuzzer.hpp"

namespace tilery::fuzz {
namespace {

DType float_dtype(Choices& choose) {
  if (choose.rarely()) return static_cast<DType>(choose.byte());
  return choose.pick({DType::float32, DType::float16, DType::bfloat16});
}

AttentionProblem attention_problem(Choices& choose, const Target& target) {
  AttentionProblem problem{.q_lens = {}, .kv_lens = {}, .kv_heads = choose.size(10)};
  problem.q_heads = saturating_product(problem.kv_heads, choose.size(10));
  problem.head_dim = choose.size(10);
  if (choose.flip()) problem.value_dim = choose.size(20);
  problem.dtype = float_dtype(choose);
  problem.causal = static_cast<Causal>(choose.usually(0, 2));
  if (choose.flip()) problem.window = {choose.size(32), choose.usually(-1, 200)};
  const bool padded = choose.flip();
  for (int64_t left = choose.between(0, 5); left > 0; --left) {
    problem.q_lens.push_back(choose.size(30));
    problem.kv_lens.push_back(choose.size(30));
    if (padded) problem.kv_starts.push_back(lesser(choose.size(30), problem.kv_lens.back()));
  }
  if (target.kind == TargetKind::cpu && choose.flip()) {
    problem.invariant = choose.flip();
    problem.shared_prefix = choose.size(12);
    for (const int64_t keys : problem.kv_lens) problem.kv_origins.push_back(keys - choose.size(41));
  }
  problem.upper_bounds = target.kind == TargetKind::cuda && choose.flip();
  if (problem.upper_bounds && choose.flip()) problem.max_queries = choose.size(40);
  return problem;
}

SparseMap map_of_a_line(Choices& choose) {
  std::vector<std::array<int32_t, 4>> voxels;
  for (int32_t w = 0, end = choose.byte(); w < end; w += 1 + w / 64) voxels.push_back({0, 0, 0, w});
  const SparseMap map =
      sparse_map({voxels.data(), DType::int32, {std::ssize(voxels), 4}},
                 {{1, 1, 256}, {1, 1, choose.between(1, 9)}, {1, 1, choose.between(1, 9)}});
  return choose.flip() ? map.inverse() : map;
}

Plan any_plan(Choices& choose) {
  const int64_t op = choose.between(0, 10);
  Target target = choose.target({"host", "Ascend910B1", "Ascend950PR_9589", "H100"});
  const auto size = [&](int bits) { return choose.size(bits); };
  const auto product = [&] {
    return LutMatmulProblem{
        size(31), size(31), size(31), choose.usually(choose.pick({1, 2, 4})), {size(62), size(62)}};
  };
  const auto form = [&] { return LutForm{choose.usually(1, 8), {size(62), size(62)}}; };
  switch (op) {
    case 0: return plan_lut_matmul(product(), target);
    case 1: return plan_lut_linear(product(), target);
    case 9:
      return plan_lut_grouped_linear({size(31), size(21), size(31), size(31), form()}, target);
    case 10:
      return plan_lut_moe(
          {size(31), size(10), size(21), size(31), size(31), form(), form(), form()}, target);
    case 2: return plan_feeds_repeat({size(56), size(56), size(40), float_dtype(choose)}, target);
    case 3: return plan_sparse_conv3d_pairs({size(31), {size(8), size(8), size(8)}}, target);
    case 4:
      return plan_sparse_conv3d({map_of_a_line(choose), size(24), size(24), float_dtype(choose)},
                                target);
    case 5:
      return plan_dispatch_layout({size(31), size(10), size(24), size(24), choose.flip()}, target);
    default: return plan_attention(attention_problem(choose, target), target);
  }
}

}  // namespace

void try_case(Choices& choose) {
  const Plan plan = any_plan(choose);
  demand(plan.workspace_bytes() >= 0, "the workspace's size is negative");
  if (plan.tiling().tiles.size() < 2000) demand_sound(check(plan));
}

}  // namespace tilery::fuzz
