#include "ops/dispatch_layout/problem.hpp"

#include "base/elements.hpp"
#include "plan/geometry.hpp"

namespace tilery::ops::dispatch_layout {

void validate(const DispatchLayoutProblem& problem, const Checks& checks) {
  checks.in_range("num_tokens", problem.num_tokens, 0, kInt32Max);
  checks.in_range("num_topk", problem.num_topk, 0, kInt32Max);
  checks.require(problem.num_tokens * problem.num_topk <= kInt32Max, "topk_idx has ",
                 problem.num_tokens * problem.num_topk,
                 " entries, but the int32 counts hold less than 2^31");
  checks.in_range("num_experts", problem.num_experts, 1, kMaxExperts);
  checks.in_range("num_ranks", problem.num_ranks, 1, kMaxExperts);
  checks.require(problem.uneven || problem.num_experts % problem.num_ranks == 0, "num_experts is ",
                 problem.num_experts, ", but must be a multiple of num_ranks, which is ",
                 problem.num_ranks);
}

Space space_of(const DispatchLayoutProblem& problem) {
  return dense_space({{"token"}}, {problem.num_tokens});
}

void check_outputs(const DispatchLayoutArgs& args) {
  kChecks.exactly("per_rank", args.per_rank, DType::int32, {args.num_ranks});
  kChecks.exactly("per_expert", args.per_expert, DType::int32, {args.num_experts});
  kChecks.dtype("is_token_in_rank", args.is_token_in_rank.dtype, {DType::boolean, DType::int32});
  kChecks.exactly("is_token_in_rank", args.is_token_in_rank, args.is_token_in_rank.dtype,
                  {args.topk_idx.shape[0], args.num_ranks});
  kChecks.dense("per_rank", args.per_rank);
  kChecks.dense("per_expert", args.per_expert);
  kChecks.dense("is_token_in_rank", args.is_token_in_rank);
  kChecks.writable("per_rank", args.per_rank, {args.topk_idx, args.expert_ranks});
  kChecks.writable("per_expert", args.per_expert,
                   {args.topk_idx, args.expert_ranks, args.per_rank});
  kChecks.writable("is_token_in_rank", args.is_token_in_rank,
                   {args.topk_idx, args.expert_ranks, args.per_rank, args.per_expert});
}

void check_ids(const Checks& checks, const TensorView& topk_idx, int64_t num_experts) {
  for (int64_t token = 0; token < topk_idx.shape[0]; ++token) {
    for (int64_t choice = 0; choice < topk_idx.shape[1]; ++choice) {
      const int64_t id = integer_at(topk_idx, token, choice);
      checks.require(id >= -1 && id < num_experts, "topk_idx[", token, "][", choice, "] is ", id,
                     ", but there are ", num_experts, " experts (valid: 0 to ", num_experts - 1,
                     ", or -1 for none); ignore_invalid skips such ids");
    }
  }
}

DispatchLayoutProblem check_routing(const Checks& checks, const TensorView& topk_idx,
                                    int64_t num_experts, int64_t num_ranks,
                                    const std::optional<TensorView>& expert_ranks) {
  checks.rank("topk_idx", topk_idx, 2, "[tokens, top_k]");
  checks.dtype("topk_idx", topk_idx.dtype, {DType::int32, DType::int64});
  checks.dense("topk_idx", topk_idx, 1);
  const DispatchLayoutProblem problem{topk_idx.shape[0], topk_idx.shape[1], num_experts, num_ranks,
                                      expert_ranks.has_value()};
  validate(problem, checks);
  if (!expert_ranks) return problem;
  checks.dtype("expert_ranks", expert_ranks->dtype, {DType::int32, DType::int64});
  checks.exactly("expert_ranks", *expert_ranks, expert_ranks->dtype, {num_experts});
  checks.same_device("expert_ranks", expert_ranks->device, "topk_idx", topk_idx.device);
  if (topk_idx.device != kOnHost) return problem;
  for (int64_t expert = 0; expert < num_experts; ++expert) {
    const int64_t rank = integer_at(*expert_ranks, expert);
    checks.require(rank >= 0 && rank < num_ranks, "expert_ranks[", expert, "] is ", rank,
                   ", but must be 0 to ", num_ranks - 1);
  }
  return problem;
}

Checked resolve(const DispatchLayoutArgs& args) {
  return {args, check_routing(kChecks, args.topk_idx, args.num_experts, args.num_ranks,
                              args.expert_ranks)};
}

}  // namespace tilery::ops::dispatch_layout

tilery::DispatchLayoutProblem tilery::problem_of(const DispatchLayoutArgs& args) {
  return ops::dispatch_layout::resolve(args).problem;
}
