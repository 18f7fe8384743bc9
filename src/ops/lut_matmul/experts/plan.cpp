// Shares out columns first, and each tile goes through every expert. So the cores have equal work
// whatever the routing is, and a plan needs to know none of it.
#include "ops/lut_matmul/experts/plan.hpp"

#include "ops/lut_matmul/plan.hpp"
#include "plan/split.hpp"

namespace tilery::ops::lut_matmul::experts {
namespace {

constexpr std::array kRowKernels{
    on_cpu<Isa::avx512, RowEntries>("expert_rows"),
    on_cpu<Isa::avx2, RowEntries>("expert_rows"),
    on_cpu<Isa::neon, RowEntries>("expert_rows"),
    on_cpu<Isa::portable, RowEntries>("expert_rows"),
};

Tiling begin_on_cpu(const Checks& checks, const Target& target, Space space) {
  checks.require(target.kind == TargetKind::cpu, "target '", target.name,
                 "' is not a CPU; this call has kernels for no other");
  space.axes[kColumn].align = kTileColumns;
  return begin_tiling(checks, target, CoreKind::matrix, std::move(space));
}

// Each run of tokens reads every expert's weights again, so tokens are cut only as far as that
// pays in cores that would otherwise idle.
int64_t tokens_in_run(const MoePlan& plan) {
  constexpr int64_t kWeightsCostRows = 8;  // About where the kernels stop waiting for weights.
  const LutMoeProblem& problem = plan.problem;
  const int64_t strips = ceil_div(problem.hidden, kTileColumns);
  const int64_t cores = plan.tiling.cores;
  const auto busiest = [&](int64_t tokens) {
    const int64_t slots = tokens * problem.top_k;
    return saturating_product(ceil_div(strips * ceil_div(plan.pass_tokens, tokens), cores),
                              slots + kWeightsCostRows * lesser(slots, problem.experts));
  };
  int64_t best = plan.pass_tokens;
  for (int64_t runs = 2; runs <= lesser(cores, plan.pass_tokens); ++runs) {
    const int64_t tokens = ceil_div(plan.pass_tokens, runs);
    if (busiest(tokens) < busiest(best)) best = tokens;
  }
  return best;
}

void split_stages(MoePlan& plan) {
  const LutMoeProblem& problem = plan.problem;
  Tiling& tiling = plan.tiling;
  const std::vector<Region> stages = tiling.space.regions;
  const auto split = [&](Stage stage, int64_t row_granule, int64_t point_cost) {
    tiling.space.regions = {stages[stage]};
    split_evenly(tiling, {kColumn, kRow}, {1, row_granule, kTileColumns},
                 static_cast<double>(greater(point_cost, 1)), kThreadCost);
  };
  split(kGateAndUp, 1, 2 * problem.hidden);
  split(kDown, tokens_in_run(plan), problem.top_k * problem.intermediate);
  tiling.space.regions = stages;
  std::ranges::sort(tiling.tiles, {}, [](const Tile& tile) {
    return std::tuple(tile.core, tile.box.begin[kStage], tile.box.begin);
  });
}

void lay_out_workspace(MoePlan& plan) {
  const LutMoeProblem& problem = plan.problem;
  const int64_t tokens = plan.pass_tokens;
  const int64_t slots = tokens * problem.top_k;
  const auto add_rows = [&](int64_t rows, int64_t bytes) {
    return plan.add_common(saturating_product(rows, bytes));
  };
  plan.choices = add_rows(slots, 4);
  plan.starts = add_rows(problem.experts + 2, 4);
  plan.slot_tokens = add_rows(slots, 4);
  plan.slot_weights = add_rows(slots, 4);
  plan.x_for_gate = add_rows(tokens + 1, plan.gate.row_bytes);
  plan.x_for_up = add_rows(tokens + 1, plan.up.row_bytes);
  plan.activated = add_rows(slots, float_stride(problem.intermediate) * 4);
  plan.for_down = add_rows(slots + 1, plan.down.row_bytes);
  plan.sums = add_rows(tokens, float_stride(problem.hidden) * 4);

  const int64_t for_kernels =
      greater(greater(plan.gate.scratch_bytes, plan.up.scratch_bytes), plan.down.scratch_bytes);
  plan.for_kernels = plan.add_scratch("decoded weights and sums", for_kernels);
  // Kernels address a result by its own column, so a block begins that far in.
  const int64_t results = greater(kResultsInBlock, plan.row_block * kTileColumns) +
                          greater(problem.hidden, problem.intermediate);
  plan.results = plan.add_scratch("results", results * 4);
  plan.gate_rows = plan.add_scratch("rows for gate", (plan.row_block + 1) * plan.gate.row_bytes);
  plan.up_rows = plan.add_scratch("rows for up", (plan.row_block + 1) * plan.up.row_bytes);
}

Plan plan_layer(const LutMoeProblem& problem, const Target& target) {
  auto plan = std::make_shared<MoePlan>();
  plan->problem = problem;
  plan->tiling = begin_on_cpu(kMoeChecks, target, space_of(problem));
  plan->pass_tokens = tokens_in_pass(problem);
  // A token may name one expert several times, so one expert may get every slot.
  const int64_t slots = greater(plan->pass_tokens * problem.top_k, 1);
  plan->gate = {product_of(slots, problem.intermediate, problem.hidden, problem.gate), *plan};
  plan->up = {product_of(slots, problem.intermediate, problem.hidden, problem.up), *plan};
  plan->down = {product_of(slots, problem.hidden, problem.intermediate, problem.down), *plan};
  plan->row_kernel = &first_kernel(kRowKernels, plan->tiling.target.features);
  plan->add_kernel(*plan->row_kernel);
  plan->row_block =
      lesser(lesser(plan->gate.row_block(), plan->up.row_block()), plan->down.row_block());
  plan->tiling.block = {1, plan->row_block, kTileColumns, 1};
  lay_out_workspace(*plan);
  split_stages(*plan);
  return finish_plan(std::move(plan));
}

Plan plan_grouped(const LutGroupedLinearProblem& problem, const Target& target) {
  auto plan = std::make_shared<GroupedPlan>();
  plan->problem = problem;
  Tiling& tiling = plan->tiling = begin_on_cpu(kGroupedChecks, target, space_of(problem));
  plan->pass_rows = rows_in_pass(problem);
  plan->product = {product_of(plan->pass_rows, problem.n, problem.k, problem.weights), *plan};
  tiling.block = {1, plan->product.row_block(), kTileColumns};
  plan->starts = plan->add_common((problem.experts + 1) * 4);
  plan->rounded =
      plan->add_common(saturating_product(plan->pass_rows + 1, plan->product.row_bytes));
  plan->for_kernels = plan->add_scratch("decoded weights and sums", plan->product.scratch_bytes);
  split_evenly(tiling, {kColumn, kRow}, {1, 1, kTileColumns},
               static_cast<double>(greater(problem.k, 1)), kThreadCost);
  return finish_plan(std::move(plan));
}

}  // namespace

KernelList row_kernel_list() { return {kMoeChecks.op(), kRowKernels}; }

Plan CheckedGrouped::plan(const Target& target) const { return plan_grouped(problem, target); }
Plan CheckedMoe::plan(const Target& target) const { return plan_layer(problem, target); }

}  // namespace tilery::ops::lut_matmul::experts

tilery::Plan tilery::plan_lut_grouped_linear(const LutGroupedLinearProblem& problem,
                                             const Target& target) {
  ops::lut_matmul::experts::validate(problem);
  return ops::lut_matmul::experts::plan_grouped(problem, target);
}

tilery::Plan tilery::plan_lut_moe(const LutMoeProblem& problem, const Target& target) {
  ops::lut_matmul::experts::validate(problem);
  return ops::lut_matmul::experts::plan_layer(problem, target);
}
