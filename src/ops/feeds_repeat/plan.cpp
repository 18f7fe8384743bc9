// Gives each core an equal share of the *output*. Sharing out input rows would leave one core with
// nearly all the work whenever a single row has a large count, and the plan needs no counts at all.
#include "ops/feeds_repeat/plan.hpp"

#include "plan/split.hpp"
#include "target/catalogue.hpp"

namespace tilery::ops::feeds_repeat {
namespace {

// Bytes that take about as long to write as a thread takes to wake.
constexpr double kThreadCost = 128 << 10;

Plan make_plan(const FeedsRepeatProblem& problem, const Target& target) {
  auto plan = std::make_shared<FeedsRepeatPlan>();
  plan->problem = problem;
  Tiling& tiling = plan->tiling =
      begin_tiling(kChecks, target, CoreKind::vector, space_of(problem));
  if (target.kind == TargetKind::cuda) {
    lay_out_gpu_blocks(*plan);
    return finish_plan(std::move(plan));
  }
  plan->running_totals = plan->add_common(8 * ceil_div(problem.rows, kRowsPerTotal));
  if (target.kind == TargetKind::cpu) {
    lay_out_cpu_scratch(*plan);
  } else {
    lay_out_ascend_buffers(*plan);
  }

  // Rows are cut only when there are too few of them to balance the cores.
  const int64_t element = size_of(problem.dtype);
  const int64_t granule = (target.kind == TargetKind::cpu ? kLineBytes : kUbAlignBytes) / element;
  const bool cut_rows = problem.output_size < 64 * tiling.cores;
  tiling.space.axes[kElement].align = granule;
  split_evenly(tiling, cut_rows ? std::vector<int>{kRow, kElement} : std::vector<int>{kRow},
               {1, granule}, static_cast<double>(element), kThreadCost);
  return finish_plan(std::move(plan));
}

}  // namespace

Plan Checked::plan(const Target& target) const { return make_plan(problem, target); }

}  // namespace tilery::ops::feeds_repeat

tilery::Plan tilery::plan_feeds_repeat(const FeedsRepeatProblem& problem, const Target& target) {
  ops::feeds_repeat::validate(problem);
  return ops::feeds_repeat::make_plan(problem, target);
}
