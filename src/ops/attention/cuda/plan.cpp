// The grids and the workspace of a plan for a GPU.
#include "ops/attention/plan.hpp"
#include "plan/memory_use.hpp"

namespace tilery::ops::attention {
namespace {

// The most of each kind that any request within these lengths needs.
cuda::Work most_work(const cuda::Cuts& cuts, int64_t q_len, int64_t kv_len) {
  cuda::Work most = cuts.work_of(q_len, kv_len);
  for (int64_t queries = 1; queries <= q_len && cuts.decodes(queries); ++queries) {
    const cuda::Work work = cuts.decode_work(
        queries, clamp(ceil_div(kv_len, cuda::Cuts::kShortestChunk), 1, cuts.most_chunks(queries)));
    most.decode_blocks = greater(most.decode_blocks, work.decode_blocks);
    most.merged_rows = greater(most.merged_rows, work.merged_rows);
    most.states = greater(most.states, work.states);
  }
  return most;
}

cuda::Work total_work(const AttentionProblem& problem, const cuda::Cuts& cuts) {
  cuda::Work total;
  cuda::Work own;
  for (size_t i = 0; i < problem.q_lens.size(); ++i) {
    const int64_t q_len = problem.q_lens[i];
    const int64_t kv_len = problem.kv_lens[i];
    if (i == 0 || q_len != problem.q_lens[i - 1] || kv_len != problem.kv_lens[i - 1]) {
      kChecks.require(q_len * cuts.group <= kMaxLength, "q_lens[", i, "] is ", q_len,
                      ", but a GPU takes at most ", kMaxLength / cuts.group, " with these heads");
      own = problem.upper_bounds ? most_work(cuts, q_len, kv_len) : cuts.work_of(q_len, kv_len);
    }
    total = total + own;
    kChecks.in_range("the number of thread blocks", total.prefill_blocks + total.decode_blocks, 0,
                     int64_t{1} << 56);
  }
  if (problem.max_queries && *problem.max_queries < total.queries) {
    total.queries = *problem.max_queries;
    const int64_t whole_blocks = total.queries * cuts.group / cuts.prefill_block_rows();
    total.prefill_blocks =
        lesser(total.prefill_blocks, (whole_blocks + std::ssize(problem.q_lens)) * cuts.kv_heads);
    total.merged_rows = lesser(total.merged_rows, total.queries * problem.q_heads);
    total.states = lesser(total.states, total.merged_rows * cuts.most_chunks(1));
  }
  return total;
}

// They run one after another, so the one that needs the most shared memory gives the buffers.
void choose_gpu_kernels(AttentionPlan& plan) {
  Tiling& tiling = plan.tiling;
  const cuda::Work& most = plan.gpu.most;
  const GpuKernel* first = &choose_gpu_kernel(plan.problem, most.prefill_blocks == 0);
  const GpuKernel* second =
      &choose_gpu_kernel(plan.problem, most.decode_blocks > 0 || most.prefill_blocks == 0);
  const auto need = [&](const GpuKernel* kernel) {
    return bytes_needed(kernel->buffers(), "shared", tiling.target);
  };
  for (const GpuKernel* kernel : {first, second, &general_gpu_kernel()}) plan.add_kernel(*kernel);
  const int64_t group = plan.gpu.cuts.group;
  tiling.block = {1, first->head > 0 ? group : 1, greater(first->block_rows / group, 1),
                  first->block_keys};
  tiling.buffers = (first != second && need(second) > need(first) ? second : first)->buffers();
}

}  // namespace

void lay_out_gpu_blocks(AttentionPlan& plan) {
  const AttentionProblem& problem = plan.problem;
  const int64_t batch = std::ssize(problem.q_lens);
  const int64_t value_dim = value_dim_of(problem);
  const int head = choose_gpu_kernel(problem, false).head;
  cuda::Layout& layout = plan.gpu;
  layout.cuts = {static_cast<int>(problem.kv_heads),
                 static_cast<int>(problem.q_heads / problem.kv_heads), head};
  layout.most = total_work(problem, layout.cuts);
  layout.lengths = plan.add_common(3 * batch * 4);
  layout.notes = plan.add_common(sizeof(cuda::Notes));
  layout.requests = plan.add_common((batch + 1) * int64_t{sizeof(cuda::Request)});
  const int64_t state_bytes =
      saturating_product(layout.most.states, cuda::state_floats(value_dim), 4);
  layout.states = plan.add_common(state_bytes);

  Tiling& tiling = plan.tiling;
  tiling.merged = state_bytes > 0;
  tiling.merge_bytes = saturating_product(2, state_bytes);
  choose_gpu_kernels(plan);
}

}  // namespace tilery::ops::attention
