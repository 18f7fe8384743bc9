#include "bindings/c/context.hpp"
#include "ops/feeds_repeat/problem.hpp"

using namespace tilery;
using namespace tilery::c;

TileryStatus tilery_plan_feeds_repeat(const TileryFeedsRepeatProblem* problem,
                                      const TileryTarget* target, TileryPlan** plan) {
  return create("feeds_repeat", plan, [&](const Call& call) {
    const TileryFeedsRepeatProblem given = call.read("problem", problem);
    return plan_feeds_repeat(
        {given.rows, given.row_elements, given.output_size, call.dtype_of("problem", given.dtype)},
        target_or_host(target));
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
