#include "bindings/c/context.hpp"
#include "ops/dispatch_layout/problem.hpp"

using namespace tilery;
using namespace tilery::c;

namespace {

DispatchSlotsArgs inputs_of(const Call& call, const TileryDispatchSlotsArgs& given) {
  return {.topk_idx = call.tensor("topk_idx", given.topk_idx),
          .num_experts = given.num_experts,
          .num_ranks = given.num_ranks != 0 ? std::optional(given.num_ranks) : std::nullopt,
          .expert_ranks = call.optional("expert_ranks", given.expert_ranks),
          .alignment = given.alignment != 0 ? given.alignment : 1,
          .ignore_invalid = given.ignore_invalid != 0};
}

DispatchLayoutArgs read_args(const Call& call, const TileryDispatchLayoutArgs* args) {
  const TileryDispatchLayoutArgs given = call.read("args", args);
  return {.topk_idx = call.tensor("topk_idx", given.topk_idx),
          .num_experts = given.num_experts,
          .num_ranks = given.num_ranks,
          .per_rank = call.tensor("per_rank", given.per_rank),
          .per_expert = call.tensor("per_expert", given.per_expert),
          .is_token_in_rank = call.tensor("is_token_in_rank", given.is_token_in_rank),
          .ignore_invalid = given.ignore_invalid != 0,
          .expert_ranks = call.optional("expert_ranks", given.expert_ranks)};
}

}  // namespace

TileryStatus tilery_plan_dispatch_layout(const TileryDispatchLayoutProblem* problem,
                                         const TileryTarget* target, TileryPlan** plan) {
  return create("dispatch_layout", plan, [&](const Call& call) {
    const TileryDispatchLayoutProblem given = call.read("problem", problem);
    return plan_dispatch_layout(
        {given.num_tokens, given.num_topk, given.num_experts, given.num_ranks, given.uneven != 0},
        target_or_host(target));
  });
}

TileryStatus tilery_plan_dispatch_layout_for(const TileryDispatchLayoutArgs* args,
                                             const TileryTarget* target, TileryPlan** plan) {
  return create("dispatch_layout", plan, [&](const Call& call) {
    return ops::dispatch_layout::resolve(read_args(call, args)).plan(target_or_host(target));
  });
}

TileryStatus tilery_dispatch_layout(const TileryPlan* plan, const TileryDispatchLayoutArgs* args,
                                    const TileryContext* context) {
  return guarded("dispatch_layout", [&](const Call& call) {
    run_operator({call, context}, plan, ops::dispatch_layout::resolve(read_args(call, args)));
  });
}

TileryStatus tilery_dispatch_slots_max_rows(const TileryDispatchSlotsArgs* args, int64_t* rows) {
  return guarded("dispatch_slots", [&](const Call& call) {
    call.at("rows", rows) = dispatch_slots_max_rows(inputs_of(call, call.read("args", args)));
  });
}

TileryStatus tilery_dispatch_slots(const TileryDispatchSlotsArgs* args,
                                   const TileryContext* context) {
  return guarded("dispatch_slots", [&](const Call& call) {
    const TileryDispatchSlotsArgs given = call.read("args", args);
    dispatch_slots(inputs_of(call, given),
                   {call.tensor("slots", given.slots), call.tensor("sources", given.sources),
                    call.tensor("offsets", given.offsets), call.tensor("counts", given.counts)},
                   LentContext(call, context).get());
  });
}

TileryStatus tilery_permute(const TileryTensor* x, const TileryTensor* slots,
                            const TileryTensor* sources, const TileryTensor* out,
                            const TileryContext* context) {
  return guarded("permute", [&](const Call& call) {
    permute({call.tensor("x", x), call.tensor("slots", slots), call.tensor("sources", sources),
             call.tensor("out", out)},
            LentContext(call, context).get());
  });
}

TileryStatus tilery_combine(const TileryTensor* rows, const TileryTensor* slots,
                            const TileryTensor* weights, const TileryTensor* out,
                            const TileryContext* context) {
  return guarded("combine", [&](const Call& call) {
    combine({call.tensor("rows", rows), call.tensor("slots", slots), call.tensor("out", out),
             call.optional("weights", weights)},
            LentContext(call, context).get());
  });
}

TileryStatus tilery_combine_grad(const TileryCombineGradArgs* args, const TileryContext* context) {
  return guarded("combine_grad", [&](const Call& call) {
    const TileryCombineGradArgs given = call.read("args", args);
    combine_grad({.grad_out = call.tensor("grad_out", given.grad_out),
                  .slots = call.tensor("slots", given.slots),
                  .sources = call.tensor("sources", given.sources),
                  .weights = call.optional("weights", given.weights),
                  .grad_rows = call.optional("grad_rows", given.grad_rows),
                  .rows = call.optional("rows", given.rows),
                  .grad_weights = call.optional("grad_weights", given.grad_weights)},
                 LentContext(call, context).get());
  });
}
