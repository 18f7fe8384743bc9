#include "ops/dispatch_layout/reference.hpp"

#include "base/elements.hpp"

namespace tilery::ops::dispatch_layout {

void reference_tokens(const DispatchLayoutArgs& args, Range tokens) {
  auto* per_rank = static_cast<int32_t*>(args.per_rank.data);
  auto* per_expert = static_cast<int32_t*>(args.per_expert.data);
  for (int64_t token = tokens.begin; token < tokens.end; ++token) {
    bool* in_rank = static_cast<bool*>(args.is_token_in_rank.data) + token * args.num_ranks;
    std::fill_n(in_rank, args.num_ranks, false);
    for (int64_t choice = 0; choice < args.topk_idx.shape[1]; ++choice) {
      const int64_t expert = integer_at(args.topk_idx, token, choice);
      if (expert < 0 || expert >= args.num_experts) continue;
      ++per_expert[expert];
      in_rank[expert / (args.num_experts / args.num_ranks)] = true;
    }
    for (int64_t rank = 0; rank < args.num_ranks; ++rank) per_rank[rank] += in_rank[rank] ? 1 : 0;
  }
}

void reference(const DispatchLayoutArgs& args) {
  problem_of(args);
  check_outputs(args);
  check_ids(args);
  std::fill_n(static_cast<int32_t*>(args.per_rank.data), args.num_ranks, 0);
  std::fill_n(static_cast<int32_t*>(args.per_expert.data), args.num_experts, 0);
  reference_tokens(args, {0, args.topk_idx.shape[0]});
}

}  // namespace tilery::ops::dispatch_layout
