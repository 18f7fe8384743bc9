// Where each token goes in a mixture of experts. See docs/dispatch_layout.md.
#pragma once

#include "tilery/context.hpp"
#include "tilery/plan.hpp"
#include "tilery/tensor.hpp"

namespace tilery {

struct DispatchLayoutProblem {
  int64_t num_tokens = 0;
  int64_t num_topk = 0;
  int64_t num_experts = 0;
  int64_t num_ranks = 0;
};

struct DispatchLayoutArgs {
  TensorView topk_idx;  // int32 or int64 [tokens, top_k]. -1 means no expert.
  int64_t num_experts = 0;
  int64_t num_ranks = 0;
  MutableTensorView per_rank;          // int32 [num_ranks]: tokens that need the rank.
  MutableTensorView per_expert;        // int32 [num_experts]: entries that name the expert.
  MutableTensorView is_token_in_rank;  // bool [tokens, num_ranks].
  bool ignore_invalid = false;         // Treat any id out of range as -1.
};

TILERY_API DispatchLayoutProblem problem_of(const DispatchLayoutArgs& args);
TILERY_API Plan plan_dispatch_layout(const DispatchLayoutProblem& problem,
                                     const Target& target = host_target());
TILERY_API void run(const Plan& plan, const DispatchLayoutArgs& args, const Context& context);
TILERY_API void dispatch_layout(const DispatchLayoutArgs& args);

}  // namespace tilery
