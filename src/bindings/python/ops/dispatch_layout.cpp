#include "bindings/python/operators.hpp"
#include "ops/dispatch_layout/plan.hpp"
#include "ops/dispatch_layout/reference.hpp"

namespace tilery::python {
namespace {

using namespace ops::dispatch_layout;

DispatchLayoutArgs read_arguments(Call& call) {
  DispatchLayoutArgs args;
  args.topk_idx = call.index_tensor("topk_idx", DType::int64);
  args.num_experts = call.integer("num_experts");
  args.num_ranks = call.integer("num_ranks");
  args.ignore_invalid = call.flag("ignore_invalid");
  const int64_t tokens = problem_of(args).num_tokens;
  const nb::handle like = call.get("topk_idx");
  args.per_rank = call.output(like, DType::int32, {args.num_ranks}, 3);
  args.per_expert = call.output(like, DType::int32, {args.num_experts}, 3);
  args.is_token_in_rank = call.output(like, DType::boolean, {tokens, args.num_ranks}, 3);
  return args;
}

DispatchLayoutProblem read_problem(const Fields& fields) {
  const DispatchLayoutProblem problem{fields.integer("num_tokens"), fields.integer("num_topk"),
                                      fields.integer("num_experts"), fields.integer("num_ranks")};
  validate(problem);
  return problem;
}

nb::dict describe_problem(const Plan& plan) {
  const DispatchLayoutProblem& problem = state_of<DispatchLayoutPlan>(plan, kChecks).problem;
  nb::dict dict;
  dict["num_tokens"] = problem.num_tokens;
  dict["num_topk"] = problem.num_topk;
  dict["num_experts"] = problem.num_experts;
  dict["num_ranks"] = problem.num_ranks;
  return dict;
}

}  // namespace

void bind_dispatch_layout(nb::module_& /*module*/) {
  add_operator({
      .name = kChecks.op(),
      .run =
          [](Call& call) { return plan_and_run(call, read_arguments(call), plan_dispatch_layout); },
      .reference =
          [](Call& call, int64_t /*step*/) {
            reference(read_arguments(call));
            return call.results();
          },
      .plan =
          [](const Fields& problem, const Target& target) {
            return plan_dispatch_layout(read_problem(problem), target);
          },
      .describe = describe_problem,
      .space = [](const Fields& problem) { return space_of(read_problem(problem)); },
      .replay = [](const Fields& problem,
                   const Tiling& tiling) { return replay(read_problem(problem), tiling); },
  });
}

}  // namespace tilery::python
