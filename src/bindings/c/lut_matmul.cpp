#include "bindings/c/context.hpp"
#include "bindings/c/lut_weights.hpp"
#include "ops/lut_matmul/problem.hpp"

using namespace tilery;
using namespace tilery::c;

namespace {

LutMatmulProblem read_problem(const Call& call, const TileryLutMatmulProblem* problem) {
  const TileryLutMatmulProblem given = call.read("problem", problem);
  LutMatmulProblem own{given.m, given.n, given.k, given.bits, {given.group_n, given.group_k}};
  if (given.table_range != nullptr) own.table_range = {given.table_range[0], given.table_range[1]};
  if (given.format != 0) own.format = given.format;
  return own;
}

LutMatmulArgs read_args(const Call& call, const TileryLutMatmulArgs* args) {
  const TileryLutMatmulArgs given = call.read("args", args);
  return {.x = call.tensor("x", given.x),
          .weights = call.at("weights", given.weights).value,
          .out = call.tensor("out", given.out),
          .bias = call.optional("bias", given.bias),
          .scale = call.optional("scale", given.scale),
          .offset = call.optional("offset", given.offset)};
}

LutLinearArgs read_args(const Call& call, const TileryLutLinearArgs* args) {
  const TileryLutLinearArgs given = call.read("args", args);
  return {.x = call.tensor("x", given.x),
          .weights = call.at("weights", given.weights).value,
          .out = call.tensor("out", given.out),
          .bias = call.optional("bias", given.bias)};
}

}  // namespace

TileryStatus tilery_plan_lut_matmul(const TileryLutMatmulProblem* problem,
                                    const TileryTarget* target, TileryPlan** plan) {
  return create("lut_matmul", plan, [&](const Call& call) {
    return plan_lut_matmul(read_problem(call, problem), target_or_host(target));
  });
}

TileryStatus tilery_plan_lut_matmul_for(const TileryLutMatmulArgs* args, const TileryTarget* target,
                                        TileryPlan** plan) {
  return create("lut_matmul", plan, [&](const Call& call) {
    return ops::lut_matmul::resolve(read_args(call, args)).plan(target_or_host(target));
  });
}

TileryStatus tilery_lut_matmul(const TileryPlan* plan, const TileryLutMatmulArgs* args,
                               const TileryContext* context) {
  return guarded("lut_matmul", [&](const Call& call) {
    run_operator({call, context}, plan, ops::lut_matmul::resolve(read_args(call, args)));
  });
}

TileryStatus tilery_plan_lut_linear(const TileryLutMatmulProblem* problem,
                                    const TileryTarget* target, TileryPlan** plan) {
  return create("lut_linear", plan, [&](const Call& call) {
    return plan_lut_linear(read_problem(call, problem), target_or_host(target));
  });
}

TileryStatus tilery_plan_lut_linear_for(const TileryLutLinearArgs* args, const TileryTarget* target,
                                        TileryPlan** plan) {
  return create("lut_linear", plan, [&](const Call& call) {
    return ops::lut_matmul::resolve(read_args(call, args)).plan(target_or_host(target));
  });
}

TileryStatus tilery_lut_linear(const TileryPlan* plan, const TileryLutLinearArgs* args,
                               const TileryContext* context) {
  return guarded("lut_linear", [&](const Call& call) {
    run_operator({call, context}, plan, ops::lut_matmul::resolve(read_args(call, args)));
  });
}
