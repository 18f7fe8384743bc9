#include "ops/dispatch_layout/plan.hpp"

namespace tilery::ops::dispatch_layout {

void lay_out_cpu_scratch(DispatchLayoutPlan& plan) {
  const DispatchLayoutProblem& problem = plan.problem;
  plan.cpu_kernel = &choose_cpu_kernel(plan.tiling.target);
  plan.add_kernel(*plan.cpu_kernel);
  ScratchLayout& layout = plan.scratch;
  // A block's flags are written a strip of columns at a time, so they should stay in L1.
  layout.token_block =
      clamp(plan.tiling.target.bytes_of("l1") / 2 / problem.num_ranks, 1, kMaxTokenBlock);
  layout.per_expert = plan.add_scratch("per expert", 4 * (problem.num_experts + 1));
  layout.per_rank = plan.add_scratch("per rank", 4 * problem.num_ranks);
  layout.masks =
      plan.add_scratch("rank masks", 8 * ceil_div(problem.num_ranks, 64) * layout.token_block);
  plan.bit_table = plan.add_common(8 * (problem.num_experts + 1));
  plan.word_table = plan.add_common(4 * (problem.num_experts + 1));
  plan.tiling.block = {layout.token_block};
}

}  // namespace tilery::ops::dispatch_layout
