#include <atomic>
#include <numeric>

#include "base/elements.hpp"
#include "ops/dispatch_layout/plan.hpp"
#include "ops/run.hpp"
#include "plan/execution.hpp"
#include "plan/geometry.hpp"

namespace tilery::ops::dispatch_layout {
namespace {

void fill_rank_tables(const Job& job, const std::optional<TensorView>& expert_ranks) {
  const auto place = [&](int64_t first, int64_t experts, int64_t rank) {
    std::fill_n(job.tables.bit + 1 + first, experts, uint64_t{1} << rank % 64);
    std::fill_n(job.tables.word + 1 + first, experts, static_cast<int32_t>(rank / 64));
  };
  job.tables.bit[0] = 0;
  job.tables.word[0] = 0;
  if (expert_ranks) {
    for (int64_t expert = 0; expert < job.experts; ++expert)
      place(expert, 1, integer_at(*expert_ranks, expert));
  } else {
    const int64_t per_rank = job.experts / job.ranks;
    for (int64_t rank = 0; rank < job.ranks; ++rank) place(rank * per_rank, per_rank, rank);
  }
}

int32_t* counts_of(const Execution& execution, int worker, int64_t offset) {
  return reinterpret_cast<int32_t*>(execution.scratch(worker) + offset);
}

void add_up_counts(const Execution& execution, int64_t offset, const MutableTensorView& out) {
  auto* totals = static_cast<int32_t*>(out.data);
  std::copy_n(counts_of(execution, 0, offset), out.shape[0], totals);
  for (int worker = 1; worker < execution.workers().count(); ++worker) {
    std::transform(totals, totals + out.shape[0], counts_of(execution, worker, offset), totals,
                   std::plus());
  }
}

}  // namespace

void Checked::run(const Plan& plan, const Context& context) const {
  const auto& state = state_of<DispatchLayoutPlan>(plan, kChecks);
  kChecks.as_planned("num_tokens", problem.num_tokens, state.problem.num_tokens);
  kChecks.as_planned("num_topk", problem.num_topk, state.problem.num_topk);
  kChecks.as_planned("num_experts", problem.num_experts, state.problem.num_experts);
  kChecks.as_planned("num_ranks", problem.num_ranks, state.problem.num_ranks);
  check_outputs(args);
  if (args.topk_idx.device != kOnHost) {
    return cuda::lay_out(gpu::Execution(plan, args.topk_idx.device, context), state.gpu, args);
  }
  const Execution execution(plan, context);
  const Entries& kernels = state.cpu_kernel->entries(kChecks);

  const Job job{.ids = args.topk_idx.data,
                .wide_ids = args.topk_idx.dtype == DType::int64,
                .id_stride = args.topk_idx.strides[0],
                .top_k = problem.num_topk,
                .experts = problem.num_experts,
                .ranks = problem.num_ranks,
                .ignore_invalid = args.ignore_invalid,
                .tables = {execution.common<uint64_t>(state.bit_table),
                           execution.common<int32_t>(state.word_table)},
                .flags = static_cast<uint8_t*>(args.is_token_in_rank.data),
                .wide_flags = args.is_token_in_rank.dtype == DType::int32,
                .layout = state.scratch};
  fill_rank_tables(job, args.expert_ranks);
  for (int worker = 0; worker < execution.workers().count(); ++worker) {
    std::fill_n(counts_of(execution, worker, job.layout.per_expert), job.experts + 1, 0);
    std::fill_n(counts_of(execution, worker, job.layout.per_rank), job.ranks, 0);
  }

  const auto tokens_of = [&](int64_t tile) { return along(state.tiling.tiles[tile].box, 0); };
  // A pass of its own, so that a bad id leaves the outputs as they were.
  std::atomic<bool> in_range = true;
  if (!args.ignore_invalid) {
    execution.for_each_tile([&](int64_t tile, std::byte*) {
      if (!kernels.ids_in_range(job, tokens_of(tile))) in_range = false;
    });
  }
  if (!in_range) check_ids(kChecks, args.topk_idx, args.num_experts);
  execution.for_each_tile([&](int64_t tile, std::byte* scratch) {
    in_interruptible_pieces(tokens_of(tile), 8 * job.top_k + job.ranks,
                            [&](Range tokens) { kernels.lay_out(job, tokens, scratch); });
  });
  add_up_counts(execution, job.layout.per_expert + int64_t{sizeof(int32_t)}, args.per_expert);
  add_up_counts(execution, job.layout.per_rank, args.per_rank);
}

}  // namespace tilery::ops::dispatch_layout

void tilery::run(const Plan& plan, const DispatchLayoutArgs& args, const Context& context) {
  ops::dispatch_layout::resolve(args).run(plan, context);
}

void tilery::dispatch_layout(const DispatchLayoutArgs& args) {
  plan_and_run(ops::dispatch_layout::resolve(args));
}
