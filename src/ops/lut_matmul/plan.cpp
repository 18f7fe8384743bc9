// Shares out the output by columns first, so that each core reads its own part of the weights.
// K is never cut: the sums are exact, and there is nothing to merge.
#include "ops/lut_matmul/plan.hpp"

#include "plan/split.hpp"

namespace tilery::ops::lut_matmul {
namespace {

template <class State>
Plan plan_product(const Checks& checks, const LutMatmulProblem& problem, const Target& target) {
  auto plan = std::make_shared<State>();
  plan->problem = problem;
  Tiling& tiling = plan->tiling = begin_tiling(checks, target, CoreKind::matrix, space_of(problem));
  if (target.kind == TargetKind::cuda) {
    lay_out_gpu_blocks(*plan, std::is_same_v<State, LutLinearPlan>);
    return finish_plan(std::move(plan));
  }
  const Point granule =
      target.kind == TargetKind::cpu ? lay_out_cpu_scratch(*plan) : lay_out_ascend_buffers(*plan);
  for (const int axis : {kM, kN}) tiling.space.axes[axis].align = granule[axis];
  split_evenly(tiling, {kN, kM}, granule, 1, kThreadCost);
  return finish_plan(std::move(plan));
}

}  // namespace

Plan CheckedMatmul::plan(const Target& target) const {
  return plan_product<LutMatmulPlan>(kChecks, problem, target);
}

Plan CheckedLinear::plan(const Target& target) const {
  return plan_product<LutLinearPlan>(kLinearChecks, problem, target);
}

}  // namespace tilery::ops::lut_matmul

tilery::Plan tilery::plan_lut_matmul(const LutMatmulProblem& problem, const Target& target) {
  using namespace ops::lut_matmul;
  validate(problem, kChecks);
  return plan_product<LutMatmulPlan>(kChecks, problem, target);
}

tilery::Plan tilery::plan_lut_linear(const LutMatmulProblem& problem, const Target& target) {
  using namespace ops::lut_matmul;
  kLinearChecks.require(target.kind != TargetKind::ascend, "target '", target.name,
                        "' is not a CPU or a GPU; plan its integer product with plan_lut_matmul");
  validate(problem, kLinearChecks);
  return plan_product<LutLinearPlan>(kLinearChecks, problem, target);
}
