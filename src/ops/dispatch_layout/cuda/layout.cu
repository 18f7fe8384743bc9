// A thread block takes a run of tokens, with a thread to each choice. Only integers are added by
// atomics, so the order does not matter.
#include "ops/dispatch_layout/cuda/entries.hpp"
#include "ops/dispatch_layout/cuda/routing.cuh"

namespace tilery::ops::dispatch_layout::cuda {
namespace {

constexpr RoutingRules kLayoutRules("dispatch_layout");

struct Counts {
  int32_t* per_expert;
  int32_t* per_rank;
  int experts;

  TILERY_DEVICE int32_t& at(int64_t i) const {
    return i < experts ? per_expert[i] : per_rank[i - experts];
  }
  TILERY_DEVICE void operator()(int64_t i) const { at(i) = 0; }
};

struct LayoutJob {
  Routing routing;
  Layout layout;
  int64_t tokens;
  int64_t top_k;
  Counts totals;
  void* flags;
};

template <class Flag>
__global__ void __launch_bounds__(kLayoutThreads)
    lay_out_tokens(const __grid_constant__ LayoutJob job) {
  const Routing& routing = job.routing;
  const int thread = thread_index();
  const int64_t first = blockIdx.x * job.layout.tokens_of_block;
  const int64_t tokens = lesser(job.tokens - first, job.layout.tokens_of_block);
  const int cells = static_cast<int>(tokens * routing.ranks);
  const int private_counts = job.layout.counts_privately ? routing.experts + routing.ranks : 0;
  auto* shared = reinterpret_cast<int32_t*>(shared_memory());
  const Counts counts =
      private_counts > 0 ? Counts{shared, shared + routing.experts, routing.experts} : job.totals;
  Flag* out = static_cast<Flag*>(job.flags) + first * routing.ranks;
  Flag* flags = private_counts > 0 ? reinterpret_cast<Flag*>(shared + private_counts) : out;

  for (int i = thread; i < private_counts; i += kLayoutThreads) shared[i] = 0;
  for (int i = thread; i < cells; i += kLayoutThreads) flags[i] = 0;
  __syncthreads();
  for (int64_t entry = first * job.top_k + thread; entry < (first + tokens) * job.top_k;
       entry += kLayoutThreads) {
    const int expert = routing.expert_of(static_cast<int>(entry));
    const int rank = routing.rank_of(expert);
    if (rank < 0) continue;
    atomicAdd(counts.per_expert + expert, 1);
    set_flag(flags + (routing.top_k.quotient(static_cast<int>(entry)) - first) * routing.ranks +
             rank);
  }
  __syncthreads();
  for (int i = thread; i < cells; i += kLayoutThreads) {
    const Flag flag = out[i] = flags[i];
    if (flag != 0) atomicAdd(counts.per_rank + i % routing.ranks, 1);
  }
  __syncthreads();
  for (int i = thread; i < private_counts; i += kLayoutThreads) {
    if (shared[i] != 0) atomicAdd(&job.totals.at(i), shared[i]);
  }
}

}  // namespace

void lay_out(const Queue& queue, const Layout& layout, const DispatchLayoutArgs& args) {
  const LayoutJob job{
      {args, args.num_ranks, kLayoutRules},
      layout,
      args.topk_idx.shape[0],
      args.topk_idx.shape[1],
      {static_cast<int32_t*>(args.per_expert.data), static_cast<int32_t*>(args.per_rank.data),
       static_cast<int>(args.num_experts)},
      args.is_token_in_rank.data};
  const int64_t counts = args.num_experts + args.num_ranks;
  for_each(queue, counts, job.totals);
  const int64_t shared_bytes = 4 * (counts + layout.tokens_of_block * args.num_ranks);
  launch(queue,
         args.is_token_in_rank.dtype == DType::int32 ? lay_out_tokens<int32_t>
                                                     : lay_out_tokens<uint8_t>,
         {layout.blocks, kLayoutThreads, layout.counts_privately ? shared_bytes : 0}, job);
}

}  // namespace tilery::ops::dispatch_layout::cuda
