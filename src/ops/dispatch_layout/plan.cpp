// Equal runs of tokens. Each core counts privately, and the counts are added at the end.
#include "ops/dispatch_layout/plan.hpp"

#include "plan/split.hpp"

namespace tilery::ops::dispatch_layout {
namespace {

// Ids that take about as long as waking a thread twice: once to check them, once to count.
constexpr double kThreadCost = 16'000;

Plan make_plan(const DispatchLayoutProblem& problem, const Target& target) {
  auto plan = std::make_shared<DispatchLayoutPlan>();
  plan->problem = problem;
  Tiling& tiling = plan->tiling =
      begin_tiling(kChecks, target, CoreKind::vector, space_of(problem));
  if (target.kind == TargetKind::cuda) {
    lay_out_gpu_blocks(*plan);
    return finish_plan(std::move(plan));
  }
  if (target.kind == TargetKind::cpu) {
    lay_out_cpu_scratch(*plan);
  } else {
    lay_out_ascend_buffers(*plan);
  }
  split_evenly(tiling, {0}, {1}, static_cast<double>(greater(problem.num_topk, 1)), kThreadCost);
  return finish_plan(std::move(plan));
}

}  // namespace

Plan Checked::plan(const Target& target) const { return make_plan(problem, target); }

}  // namespace tilery::ops::dispatch_layout

tilery::Plan tilery::plan_dispatch_layout(const DispatchLayoutProblem& problem,
                                          const Target& target) {
  ops::dispatch_layout::validate(problem);
  return ops::dispatch_layout::make_plan(problem, target);
}
