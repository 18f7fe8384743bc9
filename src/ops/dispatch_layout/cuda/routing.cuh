// From a token's choices to experts and ranks, checked on the way.
#pragma once

#include "gpu/numbers.cuh"

namespace tilery::ops::dispatch_layout::cuda {

using namespace gpu;

struct RoutingRules {
  constexpr explicit RoutingRules(std::string_view op)
      : id{op, "topk_idx", 2, "must be an expert, or -1 for none; ignore_invalid skips such ids"},
        rank{op, "expert_ranks", 1, "must be a rank"} {}

  Rule id;
  Rule rank;
};

struct Routing {
  template <class Args>
  Routing(const Args& args, int64_t rank_count, const RoutingRules& rules)
      : ids(args.topk_idx),
        expert_ranks(args.expert_ranks),
        top_k(args.topk_idx.shape[1]),
        experts_of_rank(args.num_experts / rank_count),
        experts(static_cast<int>(args.num_experts)),
        ranks(static_cast<int>(rank_count)),
        bad_id(args.ignore_invalid ? nullptr : slot_for(rules.id)),
        bad_rank(slot_for(rules.rank)) {}

  // Both give -1 for none.
  TILERY_DEVICE int expert_of(int entry) const {
    const int64_t id = ids.integer(top_k.quotient(entry), top_k.remainder(entry));
    if (id >= -1 && id < experts) return static_cast<int>(id);
    if (bad_id != nullptr) raise(bad_id, id, top_k.quotient(entry), top_k.remainder(entry));
    return -1;
  }

  TILERY_DEVICE int rank_of(int expert) const {
    if (expert < 0) return -1;
    const int64_t rank =
        expert_ranks ? expert_ranks.integer(expert) : experts_of_rank.quotient(expert);
    if (rank >= 0 && rank < ranks) return static_cast<int>(rank);
    raise(bad_rank, rank, expert);
    return -1;
  }

  Matrix ids;
  Matrix expert_ranks;
  Divisor top_k;
  Divisor experts_of_rank;
  int experts;
  int ranks;
  Fault* bad_id;
  Fault* bad_rank;
};

}  // namespace tilery::ops::dispatch_layout::cuda
