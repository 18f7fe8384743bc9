#include "bindings/c/context.hpp"
#include "ops/feeds_repeat/grad/plan.hpp"

using namespace tilery;
using namespace tilery::c;

namespace {

FeedsRepeatProblem read_problem(const Call& call, const TileryFeedsRepeatProblem* problem) {
  const TileryFeedsRepeatProblem given = call.read("problem", problem);
  return {given.rows, given.row_elements, given.output_size, call.dtype_of("problem", given.dtype)};
}

}  // namespace

TileryStatus tilery_plan_feeds_repeat(const TileryFeedsRepeatProblem* problem,
                                      const TileryTarget* target, TileryPlan** plan) {
  return create("feeds_repeat", plan, [&](const Call& call) {
    return plan_feeds_repeat(read_problem(call, problem), target_or_host(target));
  });
}

TileryStatus tilery_feeds_repeat(const TileryPlan* plan, const TileryFeedsRepeatArgs* args,
                                 const TileryContext* context) {
  return guarded("feeds_repeat", [&](const Call& call) {
    const TileryFeedsRepeatArgs given = call.read("args", args);
    const FeedsRepeatArgs own{.feeds = call.tensor("feeds", given.feeds),
                              .repeats = call.tensor("repeats", given.repeats),
                              .output_size = given.output_size,
                              .out = call.tensor("out", given.out)};
    run_operator({call, context}, plan, ops::feeds_repeat::resolve(own));
  });
}

TileryStatus tilery_plan_feeds_repeat_grad(const TileryFeedsRepeatProblem* problem,
                                           const TileryTarget* target, TileryPlan** plan) {
  return create("feeds_repeat_grad", plan, [&](const Call& call) {
    return plan_feeds_repeat_grad(read_problem(call, problem), target_or_host(target));
  });
}

TileryStatus tilery_feeds_repeat_grad(const TileryPlan* plan, const TileryFeedsRepeatGradArgs* args,
                                      const TileryContext* context) {
  return guarded("feeds_repeat_grad", [&](const Call& call) {
    const TileryFeedsRepeatGradArgs given = call.read("args", args);
    const FeedsRepeatGradArgs own{.grad_out = call.tensor("grad_out", given.grad_out),
                                  .repeats = call.tensor("repeats", given.repeats),
                                  .grad_feeds = call.tensor("grad_feeds", given.grad_feeds)};
    run_operator({call, context}, plan, ops::feeds_repeat::resolve(own));
  });
}
