#include <nanobind/stl/string.h>

#include "bindings/python/operators.hpp"
#include "ops/lut_matmul/plan.hpp"
#include "ops/lut_matmul/reference.hpp"

namespace tilery::python {
namespace {

using namespace ops::lut_matmul;
using Weights = WithKind<LutWeights>;

LutGroup read_group(const Fields& fields) {
  const std::vector<int64_t> sizes = fields.integers("group", 2, "(gN, gK)");
  return {sizes[0], sizes[1]};
}

// Owns the plain numbers that its arguments point to.
struct Arguments {
  explicit Arguments(Call& call)
      : args{.x = call.tensor("x"),
             .weights = call.object<Weights>("weights", "LutWeights, from lut_pack").value,
             .out = {},
             .bias = call.optional_tensor("bias"),
             .scale = tensor_or_number(call, "scale", scale),
             .offset = tensor_or_number(call, "offset", offset)} {
    const LutMatmulProblem problem = problem_of(args);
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
};

LutMatmulProblem read_problem(const Fields& fields) {
  const LutMatmulProblem problem{fields.integer("m"), fields.integer("n"), fields.integer("k"),
                                 fields.integer("bits"), read_group(fields)};
  validate(problem);
  return problem;
}

nb::dict describe_problem(const Plan& plan) {
  const LutMatmulProblem& problem = state_of<LutMatmulPlan>(plan, kChecks).problem;
  nb::dict dict;
  dict["m"] = problem.m;
  dict["n"] = problem.n;
  dict["k"] = problem.k;
  dict["bits"] = problem.bits;
  dict["group"] = to_python(Dims{problem.group.n, problem.group.k});
  return dict;
}

Weights pack(nb::handle arguments) {
  Call call(Checks("lut_pack"), arguments);
  const TensorView codes = call.tensor("codes");
  const TensorView tables = call.tensor("tables");
  const int64_t bits = call.integer("bits");
  const LutGroup group = read_group(call);
  return {without_gil([&] { return lut_pack(codes, tables, bits, group); }), call.get("codes")};
}

nb::object dequantize(const Weights& weights) {
  const nb::dict no_arguments;
  Call call(Checks("dequantize"), no_arguments);
  const MutableTensorView out =
      call.output(weights.like, DType::float32, {weights.value.n(), weights.value.k()});
  without_gil([&] { weights.value.dequantize(out); });
  return call.results();
}

}  // namespace

void bind_lut_matmul(nb::module_& module) {
  nb::class_<Weights>(module, "LutWeights", "An [N, K] matrix of codes and tables, from lut_pack.")
      .def_prop_ro("shape",
                   [](const Weights& w) { return nb::make_tuple(w.value.n(), w.value.k()); })
      .def_prop_ro("bits", [](const Weights& w) { return w.value.bits(); })
      .def_prop_ro(
          "group",
          [](const Weights& w) { return nb::make_tuple(w.value.group().n, w.value.group().k); })
      .def_prop_ro("nbytes", [](const Weights& w) { return w.value.nbytes(); })
      .def("dequantize", dequantize, "The weights as float32 [N, K].")
      .def("__repr__", [](const Weights& w) {
        return concat("<tilery.LutWeights ", Dims{w.value.n(), w.value.k()}, ", ", w.value.bits(),
                      "-bit>");
      });
  module.def("lut_pack", pack);

  add_operator({
      .name = kChecks.op(),
      .run = [](Call& call) { return plan_and_run(call, Arguments(call).args, plan_lut_matmul); },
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
  });
}

}  // namespace tilery::python
