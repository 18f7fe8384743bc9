#include "base/elements.hpp"
#include "bindings/python/operators.hpp"
#include "ops/feeds_repeat/grad/plan.hpp"
#include "ops/feeds_repeat/reference.hpp"

namespace tilery::python {
namespace {

using namespace ops::feeds_repeat;

struct Arguments : Pinned {
  explicit Arguments(Call& call)
      : args{.feeds = call.tensor("feeds"),
             .repeats = call.index_tensor("repeats", DType::int64),
             .output_size = call.integer("output_size"),
             .out = {}} {
    args.out = call.output(call.get("feeds"), args.feeds.dtype, out_shape(args));
  }

  FeedsRepeatArgs args;
  Checked checked = resolve(args);
};

struct GradArguments : Pinned {
  explicit GradArguments(Call& call)
      : args{call.tensor("grad_out"), call.index_tensor("repeats", DType::int64), {}} {
    args.grad_feeds = call.output(call.get("grad_out"), args.grad_out.dtype,
                                  with_rows(args.grad_out.shape, checked.problem.rows));
  }

  FeedsRepeatGradArgs args;
  CheckedGrad checked = resolve(args);
};

FeedsRepeatProblem read_problem(const Fields& fields) {
  const FeedsRepeatProblem problem{fields.integer("rows"), fields.integer("row_elements"),
                                   fields.integer("output_size"), fields.dtype("dtype")};
  validate(problem);
  return problem;
}

template <class State>
nb::dict describe_problem(const Plan& plan) {
  const FeedsRepeatProblem& problem = state_of<State>(plan, kChecks).problem;
  nb::dict dict;
  dict["rows"] = problem.rows;
  dict["row_elements"] = problem.row_elements;
  dict["output_size"] = problem.output_size;
  dict["dtype"] = to_python(problem.dtype);
  return dict;
}

}  // namespace

void bind_feeds_repeat(nb::module_& /*module*/) {
  add_operator({
      .name = kChecks.op(),
      .run = [](Call& call) { return plan_and_run(call, Arguments(call).checked); },
      .reference =
          [](Call& call, int64_t /*step*/) {
            reference(Arguments(call).args);
            return call.results();
          },
      .plan = [](const Fields& problem,
                 const Target& target) { return plan_feeds_repeat(read_problem(problem), target); },
      .describe = describe_problem<FeedsRepeatPlan>,
      .space = [](const Fields& problem) { return space_of(read_problem(problem)); },
      .replay =
          [](const Fields& problem, const Tiling& tiling) {
            return replay(read_problem(problem), problem.optional_integers("repeats"), tiling);
          },
  });
  add_operator({
      .name = kGradChecks.op(),
      .run = [](Call& call) { return plan_and_run(call, GradArguments(call).checked); },
      .reference = nullptr,
      .plan =
          [](const Fields& problem, const Target& target) {
            return plan_feeds_repeat_grad(read_problem(problem), target);
          },
      .describe = describe_problem<GradPlan>,
      .space = [](const Fields& problem) { return grad_space(read_problem(problem)); },
      .replay = [](const Fields& problem,
                   const Tiling& tiling) { return replay_grad(read_problem(problem), tiling); },
  });
}

}  // namespace tilery::python
