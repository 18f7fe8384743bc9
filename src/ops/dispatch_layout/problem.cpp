#include "ops/dispatch_layout/problem.hpp"

#include "base/elements.hpp"
#include "plan/geometry.hpp"

namespace tilery::ops::dispatch_layout {

void validate(const DispatchLayoutProblem& problem) {
  kChecks.in_range("num_tokens", problem.num_tokens, 0, kInt32Max);
  kChecks.in_range("num_topk", problem.num_topk, 0, kInt32Max);
  kChecks.require(problem.num_tokens * problem.num_topk <= kInt32Max, "topk_idx has ",
                  problem.num_tokens * problem.num_topk,
                  " entries, but the int32 counts hold less than 2^31");
  kChecks.in_range("num_experts", problem.num_experts, 1, kMaxExperts);
  kChecks.in_range("num_ranks", problem.num_ranks, 1, kMaxExperts);
  kChecks.require(problem.num_experts % problem.num_ranks == 0, "num_experts is ",
                  problem.num_experts, ", but must be a multiple of num_ranks, which is ",
                  problem.num_ranks);
}

Space space_of(const DispatchLayoutProblem& problem) {
  return dense_space({{"token"}}, {problem.num_tokens});
}

void check_outputs(const DispatchLayoutArgs& args) {
  kChecks.exactly("per_rank", args.per_rank, DType::int32, {args.num_ranks});
  kChecks.exactly("per_expert", args.per_expert, DType::int32, {args.num_experts});
  kChecks.exactly("is_token_in_rank", args.is_token_in_rank, DType::boolean,
                  {args.topk_idx.shape[0], args.num_ranks});
  kChecks.dense("per_rank", args.per_rank);
  kChecks.dense("per_expert", args.per_expert);
  kChecks.dense("is_token_in_rank", args.is_token_in_rank);
  kChecks.writable("per_rank", args.per_rank, {args.topk_idx});
  kChecks.writable("per_expert", args.per_expert, {args.topk_idx, args.per_rank});
  kChecks.writable("is_token_in_rank", args.is_token_in_rank,
                   {args.topk_idx, args.per_rank, args.per_expert});
}

void check_ids(const DispatchLayoutArgs& args) {
  if (args.ignore_invalid) return;
  for (int64_t token = 0; token < args.topk_idx.shape[0]; ++token) {
    for (int64_t choice = 0; choice < args.topk_idx.shape[1]; ++choice) {
      const int64_t id = integer_at(args.topk_idx, token, choice);
      kChecks.require(id >= -1 && id < args.num_experts, "topk_idx[", token, "][", choice, "] is ",
                      id, ", but there are ", args.num_experts, " experts (valid: 0 to ",
                      args.num_experts - 1, ", or -1 for none); ignore_invalid skips such ids");
    }
  }
}

}  // namespace tilery::ops::dispatch_layout

tilery::DispatchLayoutProblem tilery::problem_of(const DispatchLayoutArgs& args) {
  using namespace ops::dispatch_layout;
  kChecks.rank("topk_idx", args.topk_idx, 2, "[tokens, top_k]");
  kChecks.dtype("topk_idx", args.topk_idx.dtype, {DType::int32, DType::int64});
  kChecks.dense("topk_idx", args.topk_idx, 1);
  const DispatchLayoutProblem problem{args.topk_idx.shape[0], args.topk_idx.shape[1],
                                      args.num_experts, args.num_ranks};
  validate(problem);
  return problem;
}
