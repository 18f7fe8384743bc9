#include "bindings/c/context.hpp"
#include "bindings/c/lut_weights.hpp"
#include "ops/lut_matmul/experts/problem.hpp"

using namespace tilery;
using namespace tilery::c;

namespace {

LutForm read_form(const Call& call, std::string_view name, const TileryLutForm* form) {
  const TileryLutForm given = call.read(name, form);
  LutForm own{given.bits, {given.group_n, given.group_k}};
  if (given.table_range != nullptr) own.table_range = {given.table_range[0], given.table_range[1]};
  return own;
}

LutGroupedLinearArgs read_args(const Call& call, const TileryLutGroupedLinearArgs* args) {
  const TileryLutGroupedLinearArgs given = call.read("args", args);
  return {.x = call.tensor("x", given.x),
          .weights = call.at("weights", given.weights).value,
          .offsets = call.tensor("offsets", given.offsets),
          .out = call.tensor("out", given.out),
          .bias = call.optional("bias", given.bias)};
}

LutMoeArgs read_args(const Call& call, const TileryLutMoeArgs* args) {
  const TileryLutMoeArgs given = call.read("args", args);
  LutMoeArgs own{.x = call.tensor("x", given.x),
                 .topk_idx = call.tensor("topk_idx", given.topk_idx),
                 .topk_weights = call.tensor("topk_weights", given.topk_weights),
                 .gate = call.at("gate", given.gate).value,
                 .up = call.at("up", given.up).value,
                 .down = call.at("down", given.down).value,
                 .out = call.tensor("out", given.out),
                 .gate_bias = call.optional("gate_bias", given.gate_bias),
                 .up_bias = call.optional("up_bias", given.up_bias),
                 .down_bias = call.optional("down_bias", given.down_bias)};
  if (given.activation != nullptr)
    own.activation = ops::lut_matmul::experts::activation_named(given.activation);
  if (given.limit != 0) own.limit = static_cast<float>(given.limit);
  return own;
}

}  // namespace

TileryStatus tilery_plan_lut_grouped_linear(const TileryLutGroupedLinearProblem* problem,
                                            const TileryTarget* target, TileryPlan** plan) {
  return create("lut_grouped_linear", plan, [&](const Call& call) {
    const TileryLutGroupedLinearProblem given = call.read("problem", problem);
    return plan_lut_grouped_linear(
        {given.m, given.experts, given.n, given.k, read_form(call, "weights", given.weights)},
        target_or_host(target));
  });
}

TileryStatus tilery_plan_lut_grouped_linear_for(const TileryLutGroupedLinearArgs* args,
                                                const TileryTarget* target, TileryPlan** plan) {
  return create("lut_grouped_linear", plan, [&](const Call& call) {
    return ops::lut_matmul::experts::resolve(read_args(call, args)).plan(target_or_host(target));
  });
}

TileryStatus tilery_lut_grouped_linear(const TileryPlan* plan,
                                       const TileryLutGroupedLinearArgs* args,
                                       const TileryContext* context) {
  return guarded("lut_grouped_linear", [&](const Call& call) {
    run_operator({call, context}, plan, ops::lut_matmul::experts::resolve(read_args(call, args)));
  });
}

TileryStatus tilery_plan_lut_moe(const TileryLutMoeProblem* problem, const TileryTarget* target,
                                 TileryPlan** plan) {
  return create("lut_moe", plan, [&](const Call& call) {
    const TileryLutMoeProblem given = call.read("problem", problem);
    return plan_lut_moe({.tokens = given.tokens,
                         .top_k = given.top_k,
                         .experts = given.experts,
                         .hidden = given.hidden,
                         .intermediate = given.intermediate,
                         .gate = read_form(call, "gate", given.gate),
                         .up = read_form(call, "up", given.up),
                         .down = read_form(call, "down", given.down)},
                        target_or_host(target));
  });
}

TileryStatus tilery_plan_lut_moe_for(const TileryLutMoeArgs* args, const TileryTarget* target,
                                     TileryPlan** plan) {
  return create("lut_moe", plan, [&](const Call& call) {
    return ops::lut_matmul::experts::resolve(read_args(call, args)).plan(target_or_host(target));
  });
}

TileryStatus tilery_lut_moe(const TileryPlan* plan, const TileryLutMoeArgs* args,
                            const TileryContext* context) {
  return guarded("lut_moe", [&](const Call& call) {
    run_operator({call, context}, plan, ops::lut_matmul::experts::resolve(read_args(call, args)));
  });
}
