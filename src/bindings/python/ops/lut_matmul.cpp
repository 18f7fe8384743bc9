#include "bindings/python/operators.hpp"
#include "bindings/python/ops/lut_weights.hpp"
#include "ops/lut_matmul/plan.hpp"
#include "ops/lut_matmul/reference.hpp"

namespace tilery::python {
namespace {

using namespace ops::lut_matmul;

// Owns the plain numbers that its arguments point to.
struct Arguments : Pinned {
  explicit Arguments(Call& call)
      : args{.x = call.tensor("x"),
             .weights = read_weights(call),
             .out = {},
             .bias = call.optional_tensor("bias"),
             .scale = tensor_or_number(call, "scale", scale),
             .offset = tensor_or_number(call, "offset", offset)} {
    const LutMatmulProblem& problem = checked.problem;
    const DType dtype = call.dtype("out_dtype");
    args.out = call.output(call.get("x"), dtype, {problem.m, problem.n});
    kChecks.require(args.out.dtype == dtype, "out is ", args.out.dtype, ", but out_dtype is ",
                    dtype);
  }

  static std::optional<TensorView> tensor_or_number(Call& call, const char* name, float& number) {
    if (!call.has(name) || nb::hasattr(call.get(name), "__len__"))
      return call.optional_tensor(name);
    number = static_cast<float>(call.number(name).value_or(0));
    return TensorView(&number, DType::float32, {});
  }

  float scale = 0;
  float offset = 0;
  LutMatmulArgs args;
  CheckedMatmul checked = resolve(args);
};

LutMatmulProblem read_problem(const Fields& fields) {
  LutMatmulProblem problem{fields.integer("m"), fields.integer("n"), fields.integer("k"), 0, {}};
  const LutForm form = read_form(fields);
  problem.bits = form.bits;
  problem.group = form.group;
  problem.table_range = form.table_range;
  if (fields.has("format")) problem.format = fields.integer("format");
  validate(problem, fields.checks());
  return problem;
}

nb::dict describe_problem(const Plan& plan) {
  const LutMatmulProblem& problem = state_of<TiledProduct>(plan, kChecks).problem;
  nb::dict dict;
  dict["m"] = problem.m;
  dict["n"] = problem.n;
  dict["k"] = problem.k;
  dict.update(describe_form({problem.bits, problem.group, problem.table_range}));
  if (problem.format != 1) dict["format"] = problem.format;
  return dict;
}

struct LinearArguments : Pinned {
  explicit LinearArguments(Call& call)
      : args{.x = call.tensor("x"),
             .weights = read_weights(call),
             .out = {},
             .bias = call.optional_tensor("bias")} {
    args.out = call.output(call.get("x"), args.x.dtype, linear_out_shape(args));
  }

  LutLinearArgs args;
  CheckedLinear checked = resolve(args);
};

}  // namespace

void bind_lut_matmul(nb::module_& module) {
  bind_lut_weights(module);
  Operator op{
      .name = kChecks.op(),
      .run = [](Call& call) { return plan_and_run(call, Arguments(call).checked); },
      .reference =
          [](Call& call, int64_t step) {
            reference(Arguments(call).args, call.tensor("codes"), call.tensor("tables"), step);
            return call.results();
          },
      .plan = [](const Fields& problem,
                 const Target& target) { return plan_lut_matmul(read_problem(problem), target); },
      .describe = describe_problem,
      .space = [](const Fields& problem) { return space_of(read_problem(problem)); },
      .replay =
          [](const Fields& problem, const Tiling& tiling) {
            return replay(read_problem(problem), tiling, problem.flag("table_per_block"));
          },
  };
  add_operator(op);

  // Its tiles mean the same, so it is described and replayed as the integer product is.
  op.name = kLinearChecks.op();
  op.run = [](Call& call) { return plan_and_run(call, LinearArguments(call).checked); };
  op.reference = nullptr;
  op.plan = [](const Fields& problem, const Target& target) {
    return plan_lut_linear(read_problem(problem), target);
  };
  add_operator(op);
}

}  // namespace tilery::python
