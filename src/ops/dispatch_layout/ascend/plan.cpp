#include "ops/dispatch_layout/plan.hpp"
#include "plan/memory_use.hpp"
#include "plan/split.hpp"
#include "target/catalogue.hpp"

namespace tilery::ops::dispatch_layout {

std::vector<Buffer> ascend_buffers(const DispatchLayoutProblem& problem, int64_t tokens) {
  const auto aligned = [](int64_t bytes) {
    return round_up(lesser(bytes, kInt64Max / 2), kUbAlignBytes);
  };
  return {{"ub", "ids", aligned(saturating_product(8, tokens, problem.num_topk)), 1},
          {"ub", "flags", aligned(saturating_product(4, tokens, problem.num_ranks)), 1},
          {"ub", "per rank", aligned(4 * problem.num_ranks), 2},
          {"ub", "per expert", aligned(4 * problem.num_experts), 1}};
}

void lay_out_ascend_buffers(DispatchLayoutPlan& plan) {
  const DispatchLayoutProblem& problem = plan.problem;
  Tiling& tiling = plan.tiling;
  plan.add_kernel(kAscendKernel);
  tiling.block[0] = largest_where(ceil_div(problem.num_tokens, tiling.cores), [&](int64_t tokens) {
    return fits(ascend_buffers(problem, tokens), tiling.target);
  });
  tiling.buffers = ascend_buffers(problem, tiling.block[0]);
}

}  // namespace tilery::ops::dispatch_layout
