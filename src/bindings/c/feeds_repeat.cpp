#include "bindings/c/context.hpp"
#include "ops/feeds_repeat/grad/plan.hpp"

using namespace tilery;
using namespace tilery::c;

namespace {

FeedsRepeatProblem read_problem(const Call& call, const TileryFeedsRepeatProblem* problem) {
  const TileryFeedsRepeatProblem given = call.read("problem", problem);
  return {given.rows, given.row_elements, given.output_size, call.dtype_of("problem", given.dtype)};
}

FeedsRepeatArgs read_args(const Call& call, const TileryFeedsRepeatArgs* args) {
  const TileryFeedsRepeatArgs given = call.read("args", args);
  return {.feeds = call.tensor("feeds", given.feeds),
          .repeats = call.tensor("repeats", given.repeats),
          .output_size = given.output_size,
          .out = call.tensor("out", given.out)};
}

FeedsRepeatGradArgs read_args(const Call& call, const TileryFeedsRepeatGradArgs* args) {
  const TileryFeedsRepeatGradArgs given = call.read("args", args);
  return {.grad_out = call.tensor("grad_out", given.grad_out),
          .repeats = call.tensor("repeats", given.repeats),
          .grad_feeds = call.tensor("grad_feeds", given.grad_feeds)};
}

}  // namespace

TileryStatus tilery_plan_feeds_repeat(const TileryFeedsRepeatProblem* problem,
                                      const TileryTarget* target, TileryPlan** plan) {
  return create("feeds_repeat", plan, [&](const Call& call) {
    return plan_feeds_repeat(read_problem(call, problem), target_or_host(target));
  });
}

TileryStatus tilery_plan_feeds_repeat_for(const TileryFeedsRepeatArgs* args,
                                          const TileryTarget* target, TileryPlan** plan) {
  return create("feeds_repeat", plan, [&](const Call& call) {
    return ops::feeds_repeat::resolve(read_args(call, args)).plan(target_or_host(target));
  });
}

TileryStatus tilery_feeds_repeat(const TileryPlan* plan, const TileryFeedsRepeatArgs* args,
                                 const TileryContext* context) {
  return guarded("feeds_repeat", [&](const Call& call) {
    run_operator({call, context}, plan, ops::feeds_repeat::resolve(read_args(call, args)));
  });
}

TileryStatus tilery_plan_feeds_repeat_grad(const TileryFeedsRepeatProblem* problem,
                                           const TileryTarget* target, TileryPlan** plan) {
  return create("feeds_repeat_grad", plan, [&](const Call& call) {
    return plan_feeds_repeat_grad(read_problem(call, problem), target_or_host(target));
  });
}

TileryStatus tilery_plan_feeds_repeat_grad_for(const TileryFeedsRepeatGradArgs* args,
                                               const TileryTarget* target, TileryPlan** plan) {
  return create("feeds_repeat_grad", plan, [&](const Call& call) {
    return ops::feeds_repeat::resolve(read_args(call, args)).plan(target_or_host(target));
  });
}

TileryStatus tilery_feeds_repeat_grad(const TileryPlan* plan, const TileryFeedsRepeatGradArgs* args,
                                      const TileryContext* context) {
  return guarded("feeds_repeat_grad", [&](const Call& call) {
    run_operator({call, context}, plan, ops::feeds_repeat::resolve(read_args(call, args)));
  });
}
