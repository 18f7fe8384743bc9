#include "ops/dispatch_layout/reference.hpp"

#include "base/allow_interrupt.hpp"
#include "base/elements.hpp"

namespace tilery::ops::dispatch_layout {

void reference_tokens(const DispatchLayoutArgs& args, Range tokens) {
  auto* per_rank = static_cast<int32_t*>(args.per_rank.data);
  auto* per_expert = static_cast<int32_t*>(args.per_expert.data);
  for (int64_t token = tokens.begin; token < tokens.end; ++token) {
    allow_interrupt();
    std::vector<bool> in_rank(args.num_ranks);
    for (int64_t choice = 0; choice < args.topk_idx.shape[1]; ++choice) {
      const int64_t expert = integer_at(args.topk_idx, token, choice);
      if (expert < 0 || expert >= args.num_experts) continue;
      ++per_expert[expert];
      in_rank[args.expert_ranks ? integer_at(*args.expert_ranks, expert)
                                : expert / (args.num_experts / args.num_ranks)] = true;
    }
    for (int64_t rank = 0; rank < args.num_ranks; ++rank) {
      const int flag = in_rank[rank] ? 1 : 0;
      per_rank[rank] += flag;
      write_element(args.is_token_in_rank, token * args.num_ranks + rank, flag);
    }
  }
}

void reference(const DispatchLayoutArgs& args) {
  problem_of(args);
  check_outputs(args);
  if (!args.ignore_invalid) check_ids(kChecks, args.topk_idx, args.num_experts);
  std::fill_n(static_cast<int32_t*>(args.per_rank.data), args.num_ranks, 0);
  std::fill_n(static_cast<int32_t*>(args.per_expert.data), args.num_experts, 0);
  reference_tokens(args, {0, args.topk_idx.shape[0]});
}

}  // namespace tilery::ops::dispatch_layout
