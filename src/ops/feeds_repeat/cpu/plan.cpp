#include "ops/feeds_repeat/plan.hpp"
#include "target/cpu.hpp"

namespace tilery::ops::feeds_repeat {

void lay_out_cpu_scratch(FeedsRepeatPlan& plan) {
  const FeedsRepeatProblem& problem = plan.problem;
  const int64_t bytes = problem.output_size * problem.row_elements * size_of(problem.dtype);
  plan.cpu_kernel = &choose_cpu_kernel(bytes, plan.tiling.target);
  plan.add_kernel(*plan.cpu_kernel);
  plan.in_cache = stays_in_cache(bytes, plan.tiling.target);
  plan.stage = plan.add_scratch("stage", kScratchBytes);
}

}  // namespace tilery::ops::feeds_repeat
