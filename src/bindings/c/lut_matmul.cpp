#include "bindings/c/context.hpp"
#include "ops/lut_matmul/problem.hpp"

using namespace tilery;
using namespace tilery::c;

struct TileryLutWeights {
  LutWeights value;
};

namespace {

LutMatmulProblem read_problem(const Call& call, const TileryLutMatmulProblem* problem) {
  const TileryLutMatmulProblem given = call.read("problem", problem);
  LutMatmulProblem own{given.m, given.n, given.k, given.bits, {given.group_n, given.group_k}};
  if (given.table_range != nullptr) own.table_range = {given.table_range[0], given.table_range[1]};
  return own;
}

}  // namespace

TileryStatus tilery_lut_pack(const TileryTensor* codes, const TileryTensor* tables,
                             const TileryTensor* scales, int64_t bits, int64_t group_n,
                             int64_t group_k, TileryLutWeights** weights) {
  return create("lut_pack", weights, [&](const Call& call) {
    return lut_pack(call.tensor("codes", codes), call.tensor("tables", tables), bits,
                    {group_n, group_k}, call.optional("scales", scales));
  });
}

TileryStatus tilery_lut_quantize(const TileryTensor* weight, int64_t bits, int64_t group_size,
                                 TileryLutWeights** weights) {
  return create("lut_quantize", weights, [&](const Call& call) {
    return lut_quantize(call.tensor("weight", weight), bits, group_size);
  });
}

TileryStatus tilery_lut_from_gguf(const TileryTensor* blocks, const char* type,
                                  TileryLutWeights** weights) {
  return create("lut_from_gguf", weights, [&](const Call& call) {
    return lut_from_gguf(call.tensor("blocks", blocks), call.text("type", type));
  });
}

TileryStatus tilery_lut_from_arrays(const TileryTensor* codes, const TileryTensor* tables,
                                    const TileryTensor* scales, int64_t k, int64_t bits,
                                    int64_t group_n, int64_t group_k, TileryLutWeights** weights) {
  const TileryLutPlanes planes{sizeof planes, k, bits, group_n, group_k, codes, tables, scales};
  return tilery_lut_from_planes(&planes, nullptr, weights);
}

TileryStatus tilery_lut_from_planes(const TileryLutPlanes* planes, const TileryContext* context,
                                    TileryLutWeights** weights) {
  return create("lut_from_arrays", weights, [&](const Call& call) {
    const TileryLutPlanes given = call.read("planes", planes);
    const LutArrays arrays{call.tensor("codes", given.codes), call.tensor("tables", given.tables),
                           call.optional("scales", given.scales)};
    return lut_from_arrays(arrays, given.k, given.bits, {given.group_n, given.group_k},
                           LentContext(call, context).get());
  });
}

TileryStatus tilery_lut_to_arrays(const TileryLutWeights* weights, const TileryTensor* codes,
                                  const TileryTensor* tables, const TileryTensor* scales) {
  return guarded("to_arrays", [&](const Call& call) {
    const LutWeights& own = call.at("weights", weights).value;
    own.to_arrays({call.tensor("codes", codes), call.tensor("tables", tables),
                   call.optional("scales", scales)});
  });
}

TileryStatus tilery_lut_dequantize(const TileryLutWeights* weights, const TileryTensor* out) {
  return guarded("dequantize", [&](const Call& call) {
    call.at("weights", weights).value.dequantize(call.tensor("out", out));
  });
}

TileryStatus tilery_lut_to_device(const TileryLutWeights* weights, int64_t device,
                                  TileryLutWeights** moved) {
  return create("lut_to_device", moved, [&](const Call& call) {
    return call.at("weights", weights).value.to(call.device_of("the call", device));
  });
}

TileryStatus tilery_describe_lut_weights(const TileryLutWeights* weights,
                                         TileryLutWeightsInfo* info) {
  return guarded("describe_lut_weights", [&](const Call& call) {
    const LutWeights& own = call.at("weights", weights).value;
    const std::optional<DType> scale_dtype = own.scale_dtype();
    call.write(info, {.struct_size = 0,
                      .n = own.n(),
                      .k = own.k(),
                      .bits = own.bits(),
                      .group_n = own.group().n,
                      .group_k = own.group().k,
                      .scale_dtype = scale_dtype ? code_of(*scale_dtype) : 0,
                      .nbytes = own.nbytes(),
                      .device = code_of_device(own.device())});
  });
}

void tilery_free_lut_weights(TileryLutWeights* weights) { delete weights; }

TileryStatus tilery_plan_lut_matmul(const TileryLutMatmulProblem* problem,
                                    const TileryTarget* target, TileryPlan** plan) {
  return create("lut_matmul", plan, [&](const Call& call) {
    return plan_lut_matmul(read_problem(call, problem), target_or_host(target));
  });
}

TileryStatus tilery_lut_matmul(const TileryPlan* plan, const TileryLutMatmulArgs* args,
                               const TileryContext* context) {
  return guarded("lut_matmul", [&](const Call& call) {
    const TileryLutMatmulArgs given = call.read("args", args);
    const LutMatmulArgs own{.x = call.tensor("x", given.x),
                            .weights = call.at("weights", given.weights).value,
                            .out = call.tensor("out", given.out),
                            .bias = call.optional("bias", given.bias),
                            .scale = call.optional("scale", given.scale),
                            .offset = call.optional("offset", given.offset)};
    run_operator({call, context}, plan, ops::lut_matmul::resolve(own));
  });
}

TileryStatus tilery_plan_lut_linear(const TileryLutMatmulProblem* problem,
                                    const TileryTarget* target, TileryPlan** plan) {
  return create("lut_linear", plan, [&](const Call& call) {
    return plan_lut_linear(read_problem(call, problem), target_or_host(target));
  });
}

TileryStatus tilery_lut_linear(const TileryPlan* plan, const TileryLutLinearArgs* args,
                               const TileryContext* context) {
  return guarded("lut_linear", [&](const Call& call) {
    const TileryLutLinearArgs given = call.read("args", args);
    const LutLinearArgs own{.x = call.tensor("x", given.x),
                            .weights = call.at("weights", given.weights).value,
                            .out = call.tensor("out", given.out),
                            .bias = call.optional("bias", given.bias)};
    run_operator({call, context}, plan, ops::lut_matmul::resolve(own));
  });
}
