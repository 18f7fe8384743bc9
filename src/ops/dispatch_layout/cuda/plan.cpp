#include "ops/dispatch_layout/plan.hpp"

namespace tilery::ops::dispatch_layout {

// A block for each multiprocessor, unless that would leave threads idle or outgrow shared memory.
void lay_out_gpu_blocks(DispatchLayoutPlan& plan) {
  constexpr int64_t kMostFlags = 4096;
  const DispatchLayoutProblem& problem = plan.problem;
  const GpuKernel& kernel = choose_gpu_kernel(problem);
  plan.add_kernel(kernel);
  cuda::Layout& layout = plan.gpu;
  const int64_t wanted = greater(ceil_div(problem.num_tokens, plan.tiling.cores),
                                 cuda::kLayoutThreads / greater(problem.num_topk, 1));
  layout.tokens_of_block = greater(lesser(wanted, kMostFlags / problem.num_ranks), 1);
  layout.counts_privately = kernel.most_counts > 0;
  if (layout.counts_privately) {
    plan.tiling.buffers = {{"shared", "counts", 4 * (problem.num_experts + problem.num_ranks), 1},
                           {"shared", "flags", 4 * layout.tokens_of_block * problem.num_ranks, 1}};
  }
  plan.tiling.block = {layout.tokens_of_block};
  layout.blocks = gpu::split_into_blocks(plan.tiling, {0});
}

}  // namespace tilery::ops::dispatch_layout
