// Equal runs of tokens. Each core counts privately, and the counts are added at the end.
#include "ops/dispatch_layout/plan.hpp"

#include "plan/memory_use.hpp"
#include "plan/split.hpp"
#include "target/catalogue.hpp"

namespace tilery::ops::dispatch_layout {
namespace {

// Ids that take about as long as waking a thread twice: once to check them, once to count.
constexpr double kThreadCost = 16'000;

void lay_out_cpu_scratch(DispatchLayoutPlan& plan) {
  const DispatchLayoutProblem& problem = plan.problem;
  ScratchLayout& layout = plan.scratch;
  // A block's flags are written a strip of columns at a time, so they should stay in L1.
  layout.token_block =
      clamp(plan.tiling.target.bytes_of("l1") / 2 / problem.num_ranks, 1, kMaxTokenBlock);
  layout.per_expert = plan.add_scratch("per expert", 4 * (problem.num_experts + 1));
  layout.per_rank = plan.add_scratch("per rank", 4 * problem.num_ranks);
  layout.masks =
      plan.add_scratch("rank masks", 8 * ceil_div(problem.num_ranks, 64) * layout.token_block);
  plan.bit_table = plan.add_shared(8 * (problem.num_experts + 1));
  plan.word_table = plan.add_shared(4 * (problem.num_experts + 1));
  plan.tiling.block = {layout.token_block};
}

// A block for each multiprocessor, unless that would leave threads idle or outgrow shared memory.
void lay_out_gpu_blocks(DispatchLayoutPlan& plan) {
  constexpr int64_t kWords = 4096;  // For the counts, and as many for the flags.
  const DispatchLayoutProblem& problem = plan.problem;
  cuda::Layout& layout = plan.gpu;
  const int64_t wanted = greater(ceil_div(problem.num_tokens, plan.tiling.cores),
                                 cuda::kLayoutThreads / greater(problem.num_topk, 1));
  layout.tokens_of_block = greater(lesser(wanted, kWords / problem.num_ranks), 1);
  layout.counts_privately = problem.num_experts + problem.num_ranks <= kWords;
  if (layout.counts_privately) {
    plan.tiling.buffers = {{"shared", "counts", 4 * (problem.num_experts + problem.num_ranks), 1},
                           {"shared", "flags", 4 * layout.tokens_of_block * problem.num_ranks, 1}};
  }
  plan.tiling.block = {layout.tokens_of_block};
  layout.blocks = gpu::split_into_blocks(plan.tiling, {0});
}

}  // namespace

std::vector<Buffer> ascend_buffers(const DispatchLayoutProblem& problem, int64_t tokens) {
  const auto aligned = [](int64_t bytes) {
    return round_up(lesser(bytes, kInt64Max / 2), kUbAlignBytes);
  };
  return {{"ub", "ids", aligned(saturating_product(8, tokens, problem.num_topk)), 1},
          {"ub", "flags", aligned(saturating_product(4, tokens, problem.num_ranks)), 1},
          {"ub", "per rank", aligned(4 * problem.num_ranks), 2},
          {"ub", "per expert", aligned(4 * problem.num_experts), 1}};
}

}  // namespace tilery::ops::dispatch_layout

tilery::Plan tilery::plan_dispatch_layout(const DispatchLayoutProblem& problem,
                                          const Target& target) {
  using namespace ops::dispatch_layout;
  validate(problem);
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
    tiling.block[0] = largest_where(
        ceil_div(problem.num_tokens, tiling.cores),
        [&](int64_t tokens) { return fits(ascend_buffers(problem, tokens), target); });
    tiling.buffers = ascend_buffers(problem, tiling.block[0]);
  }
  split_evenly(tiling, {0}, {1}, static_cast<double>(greater(problem.num_topk, 1)), kThreadCost);
  return finish_plan(std::move(plan));
}
