#include "bindings/python/operators.hpp"
#include "ops/dispatch_layout/move.hpp"
#include "ops/dispatch_layout/plan.hpp"
#include "ops/dispatch_layout/reference.hpp"

namespace tilery::python {
namespace {

using namespace ops::dispatch_layout;

DispatchLayoutArgs read_inputs(Call& call) {
  DispatchLayoutArgs args;
  args.topk_idx = call.index_tensor("topk_idx", DType::int64);
  args.num_experts = call.integer("num_experts");
  args.num_ranks = call.integer("num_ranks");
  args.ignore_invalid = call.flag("ignore_invalid");
  if (call.has("expert_ranks")) args.expert_ranks = call.index_tensor("expert_ranks", DType::int64);
  return args;
}

struct Arguments : Pinned {
  explicit Arguments(Call& call) : args(read_inputs(call)) {
    const DType flags_dtype = call.has("flags_dtype") ? call.dtype("flags_dtype") : DType::boolean;
    kChecks.dtype("flags_dtype", flags_dtype, {DType::boolean, DType::int32});
    const nb::handle like = call.get("topk_idx");
    args.per_rank = call.output(like, DType::int32, {args.num_ranks}, 3);
    args.per_expert = call.output(like, DType::int32, {args.num_experts}, 3);
    args.is_token_in_rank =
        call.output(like, flags_dtype, {checked.problem.num_tokens, args.num_ranks}, 3);
    kChecks.dtype("is_token_in_rank", args.is_token_in_rank.dtype, {flags_dtype});
  }

  DispatchLayoutArgs args;
  Checked checked = resolve(args);
};

DispatchLayoutProblem read_problem(const Fields& fields) {
  const DispatchLayoutProblem problem{fields.integer("num_tokens"), fields.integer("num_topk"),
                                      fields.integer("num_experts"), fields.integer("num_ranks"),
                                      fields.flag("uneven")};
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
  if (problem.uneven) dict["uneven"] = true;
  return dict;
}

nb::object find_slots(nb::handle arguments) {
  Call call(Checks("dispatch_slots", Devices::cpu_or_gpu), arguments);
  DispatchSlotsArgs args{.topk_idx = call.index_tensor("topk_idx", DType::int64),
                         .num_experts = call.integer("num_experts"),
                         .alignment = call.integer("alignment"),
                         .ignore_invalid = call.flag("ignore_invalid")};
  if (call.has("num_ranks")) args.num_ranks = call.integer("num_ranks");
  if (call.has("expert_ranks")) args.expert_ranks = call.index_tensor("expert_ranks", DType::int64);
  const nb::handle like = call.get("topk_idx");
  if (call.device() != kOnHost) {
    const int64_t rows = dispatch_slots_max_rows(args);
    const int64_t groups = args.num_ranks.value_or(args.num_experts);
    const Dims& ids = args.topk_idx.shape;
    const auto made = [&](const Dims& shape) { return call.output(like, DType::int32, shape); };
    dispatch_slots(args,
                   {made({ids[0], args.num_ranks.value_or(ids[1])}), made({rows}),
                    made({groups + 1}), made({groups})},
                   {.stream = call.stream()});
    return call.results();
  }
  const DispatchSlots found = without_gil([&] { return dispatch_slots(args); });
  call.output_copy(like, found.slots, {args.topk_idx.shape[0], found.width});
  for (const auto* list : {&found.sources, &found.offsets, &found.counts})
    call.output_copy(like, *list, {std::ssize(*list)});
  return call.results();
}

nb::object permute_rows(nb::handle arguments) {
  Call call(kPermuteChecks, arguments);
  PermuteArgs args{call.tensor("x"), call.tensor("slots"), call.tensor("sources"), {}};
  args.out = call.output(call.get("x"), args.x.dtype, out_shape(args));
  without_gil([&, stream = call.stream()] { permute(args, {.stream = stream}); });
  return call.results();
}

nb::object combine_rows(nb::handle arguments) {
  Call call(kCombineChecks, arguments);
  CombineArgs args{call.tensor("rows"), call.tensor("slots"), {}, call.optional_tensor("weights")};
  const Dims shape = out_shape(args);
  const int64_t rows = call.integer("num_rows", args.rows.shape[0]);
  kCombineChecks.require(rows == args.rows.shape[0], "there are ", args.rows.shape[0],
                         " rows, but slots has ", rows);
  args.out = call.output(call.get("rows"), args.rows.dtype, shape);
  without_gil([&, stream = call.stream()] { combine(args, {.stream = stream}); });
  return call.results();
}

// Gives grad_rows if there are weights, and then grad_weights if there are rows.
nb::object differentiate_combine(nb::handle arguments) {
  Call call(kCombineGradChecks, arguments);
  CombineGradArgs args{.grad_out = call.tensor("grad_out"),
                       .slots = call.tensor("slots"),
                       .sources = call.tensor("sources"),
                       .weights = call.optional_tensor("weights"),
                       .rows = call.optional_tensor("rows")};
  const Dims shape = grad_rows_shape(args);
  const nb::handle like = call.get("grad_out");
  if (args.weights) args.grad_rows = call.output(like, args.grad_out.dtype, shape);
  if (args.rows) args.grad_weights = call.output(like, DType::float32, args.slots.shape);
  without_gil([&, stream = call.stream()] { combine_grad(args, {.stream = stream}); });
  return call.results();
}

}  // namespace

void bind_dispatch_layout(nb::module_& module) {
  module.def("dispatch_slots", find_slots);
  module.def("permute", permute_rows);
  module.def("combine", combine_rows);
  module.def("combine_grad", differentiate_combine);
  add_operator({
      .name = kChecks.op(),
      .run = [](Call& call) { return plan_and_run(call, Arguments(call).checked); },
      .reference =
          [](Call& call, int64_t /*step*/) {
            reference(Arguments(call).args);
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
