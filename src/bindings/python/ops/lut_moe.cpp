#include "bindings/python/operators.hpp"
#include "bindings/python/ops/lut_weights.hpp"
#include "ops/lut_matmul/experts/plan.hpp"
#include "ops/lut_matmul/weights/packed.hpp"

namespace tilery::python {
namespace {

using namespace ops::lut_matmul::experts;

// LutWeights, a layer's view of its packed tensor or, in a torch.library op, that tensor.
LutWeights read_experts(Call& call, const char* name, const char* packed_name) {
  const auto borrow = [&](nb::handle packed) {
    const TensorView bytes = borrow_array(call.checks(), packed_name, packed, false).view;
    return ops::lut_matmul::borrow_packed(call.checks(), bytes);
  };
  if (call.has(packed_name)) return borrow(call.get(packed_name));
  const nb::handle given = call.get(name);
  if (!nb::isinstance<WithKind<LutWeights>>(given) && nb::hasattr(given, "packed"))
    return borrow(given.attr("packed"));
  return call.object<WithKind<LutWeights>>(name, "LutWeights, from lut_quantize").value;
}

struct GroupedArguments : Pinned {
  explicit GroupedArguments(Call& call)
      : args{.x = call.tensor("x"),
             .weights = read_experts(call, "weights", "packed"),
             .offsets = call.index_tensor("offsets", DType::int64),
             .out = {},
             .bias = call.optional_tensor("bias")} {
    const int64_t n = checked.problem.n;
    kGroupedChecks.require(call.integer("n", n) == n, "n is ", call.integer("n", n),
                           ", but the weights have N = ", n);
    args.out = call.output(call.get("x"), args.x.dtype, {checked.problem.m, n});
  }

  LutGroupedLinearArgs args;
  CheckedGrouped checked = resolve(args);
};

struct MoeArguments : Pinned {
  explicit MoeArguments(Call& call)
      : args{.x = call.tensor("x"),
             .topk_idx = call.index_tensor("topk_idx", DType::int64),
             .topk_weights = call.floats("topk_weights"),
             .gate = read_experts(call, "gate", "gate_packed"),
             .up = read_experts(call, "up", "up_packed"),
             .down = read_experts(call, "down", "down_packed"),
             .out = {},
             .activation = activation_named(call.text("activation")),
             .limit = static_cast<float>(call.number("limit").value_or(kNoLimit)),
             .gate_bias = call.optional_tensor("gate_bias"),
             .up_bias = call.optional_tensor("up_bias"),
             .down_bias = call.optional_tensor("down_bias")} {
    args.out = call.output(call.get("x"), args.x.dtype, args.x.shape);
  }

  static constexpr double kNoLimit = std::numeric_limits<double>::infinity();

  LutMoeArgs args;
  CheckedMoe checked = resolve(args);
};

LutForm read_nested_form(const Fields& fields, const char* name) {
  const Fields form = fields.nested(name);
  form.allow_only({"bits", "group", "table_range"});
  return read_form(form);
}

LutGroupedLinearProblem read_grouped(const Fields& fields) {
  const LutGroupedLinearProblem problem{fields.integer("m"), fields.integer("experts"),
                                        fields.integer("n"), fields.integer("k"),
                                        read_form(fields)};
  validate(problem);
  return problem;
}

nb::dict describe_grouped(const Plan& plan) {
  const LutGroupedLinearProblem& problem = state_of<GroupedPlan>(plan, kGroupedChecks).problem;
  nb::dict dict;
  dict["m"] = problem.m;
  dict["experts"] = problem.experts;
  dict["n"] = problem.n;
  dict["k"] = problem.k;
  dict.update(describe_form(problem.weights));
  return dict;
}

LutMoeProblem read_moe(const Fields& fields) {
  const LutMoeProblem problem{.tokens = fields.integer("tokens"),
                              .top_k = fields.integer("top_k"),
                              .experts = fields.integer("experts"),
                              .hidden = fields.integer("hidden"),
                              .intermediate = fields.integer("intermediate"),
                              .gate = read_nested_form(fields, "gate"),
                              .up = read_nested_form(fields, "up"),
                              .down = read_nested_form(fields, "down")};
  validate(problem);
  return problem;
}

nb::dict describe_moe(const Plan& plan) {
  const LutMoeProblem& problem = state_of<MoePlan>(plan, kMoeChecks).problem;
  nb::dict dict;
  dict["tokens"] = problem.tokens;
  dict["top_k"] = problem.top_k;
  dict["experts"] = problem.experts;
  dict["hidden"] = problem.hidden;
  dict["intermediate"] = problem.intermediate;
  dict["gate"] = describe_form(problem.gate);
  dict["up"] = describe_form(problem.up);
  dict["down"] = describe_form(problem.down);
  return dict;
}

// What a tile multiplies depends on the routing, which a plan does not hold.
ReplayResult refuse_replay(const Fields& problem, const Tiling& tiling) {
  problem.checks().fail("op is '", tiling.op, "', whose plans can be checked but not replayed");
}

}  // namespace

void bind_lut_moe() {
  add_operator({
      .name = kGroupedChecks.op(),
      .devices = Devices::cpu,
      .run = [](Call& call) { return plan_and_run(call, GroupedArguments(call).checked); },
      .reference = nullptr,
      .plan =
          [](const Fields& problem, const Target& target) {
            return plan_lut_grouped_linear(read_grouped(problem), target);
          },
      .describe = describe_grouped,
      .space = [](const Fields& problem) { return space_of(read_grouped(problem)); },
      .replay = refuse_replay,
  });
  add_operator({
      .name = kMoeChecks.op(),
      .devices = Devices::cpu,
      .run = [](Call& call) { return plan_and_run(call, MoeArguments(call).checked); },
      .reference = nullptr,
      .plan = [](const Fields& problem,
                 const Target& target) { return plan_lut_moe(read_moe(problem), target); },
      .describe = describe_moe,
      .space = [](const Fields& problem) { return space_of(read_moe(problem)); },
      .replay = refuse_replay,
  });
}

}  // namespace tilery::python
