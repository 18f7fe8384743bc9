#include "ops/lut_matmul/problem.hpp"

#include <cmath>

#include "base/elements.hpp"
#include "ops/lut_matmul/weights/packed.hpp"
#include "plan/geometry.hpp"

namespace tilery::ops::lut_matmul {
namespace {

void check_sums_fit(const LutMatmulArgs& args) {
  const Codes& codes = args.weights.packed().codes;
  int32_t lowest_bias = 0;
  int32_t highest_bias = 0;
  if (args.bias && args.bias->device == kOnHost) {
    for (const int32_t bias : std::span(static_cast<const int32_t*>(args.bias->data), codes.n)) {
      lowest_bias = std::min(lowest_bias, bias);
      highest_bias = std::max(highest_bias, bias);
    }
  }
  const int64_t bias = greater(-int64_t{lowest_bias}, highest_bias);
  const int64_t weight = greater(-codes.lowest, codes.highest);
  const int64_t bound = largest_sum(args.weights) + bias;
  kChecks.require(bound <= kInt32Max, "sums could reach ", bound, " (128 * K * max|table| + ",
                  "max|bias| = 128 * ", codes.k, " * ", weight, " + ", bias,
                  "), but int32 holds less than 2^31; split K, or use smaller table entries");
}

void check_beside(const Checks& checks, const LutWeights& weights, const TensorView& x) {
  if (weights.device() == x.device) return;
  checks.fail("x is on ", place_of(x.device), ", but the weights are on ",
              place_of(weights.device()), "; move them with weights.to(device)");
}

LutMatmulProblem problem_for(const Checks& checks, int64_t m, const LutWeights& weights) {
  checks.in_range("M", m, 0, kInt32Max);
  checks.require(weights.experts() == 0, "the weights have ", weights.experts(),
                 " experts, but must be one matrix; call lut_grouped_linear, or take one with "
                 "weights.expert(index)");
  return {m,
          weights.n(),
          weights.k(),
          weights.bits(),
          weights.group(),
          weights.table_range(),
          weights.format()};
}

// So that a plan from one layer's arguments serves the others.
LutMatmulProblem for_any_tables(LutMatmulProblem problem) {
  problem.table_range = {};
  return problem;
}

}  // namespace

int64_t largest_sum(const LutWeights& weights) {
  const Codes& codes = weights.packed().codes;
  return 128 * codes.k * greater(-codes.lowest, codes.highest);
}

void validate(const LutMatmulProblem& problem, const Checks& checks) {
  checks.in_range("M", problem.m, 0, kInt32Max);
  if (checks.op() == kChecks.op()) require_plain_width(checks, problem.bits);
  validate(format_of(problem.bits, problem.group, DType::float32), problem.n, problem.k, checks);
  checks.in_range("format", problem.format, 1, 2);
  const auto [lowest, highest] = problem.table_range;
  checks.require(lowest >= -128 && lowest <= highest && highest <= 127, "table_range is (", lowest,
                 ", ", highest, "), but must be a lowest and a highest entry, from -128 to 127");
}

Space space_of(const LutMatmulProblem& problem) {
  // With K = 0 the bias must still be written, so the sum has one step, which adds nothing.
  return dense_space({{"m"}, {"n"}, {.name = "k", .reduced = true}},
                     {problem.m, problem.n, greater(problem.k, 1)});
}

void check_planned(const Checks& checks, const LutMatmulProblem& found,
                   const LutMatmulProblem& planned) {
  checks.as_planned("[M, N, K]", Dims{found.m, found.n, found.k},
                    Dims{planned.m, planned.n, planned.k});
  checks.as_planned("bits", found.bits, planned.bits);
  checks.as_planned("group", Dims{found.group.n, found.group.k},
                    Dims{planned.group.n, planned.group.k});
  const auto [lowest, highest] = planned.table_range;
  const LutTableRange own = found.table_range;
  checks.require(own.lowest >= lowest && own.highest <= highest,
                 "the plan was made for tables from ", lowest, " to ", highest,
                 ", but these weights' run from ", own.lowest, " to ", own.highest);
}

void check_per_column(const Checks& checks, std::string_view name, const TensorView& values,
                      int64_t n) {
  checks.view(name, values);
  const int64_t count = element_count(values.shape);
  checks.require(values.rank() <= 1 && (count == 1 || count == n), name, " has shape ",
                 values.shape, ", but must be one value or [", n, "]");
  checks.dtype(
      name, values.dtype,
      {DType::float32, DType::float64, DType::int8, DType::int16, DType::int32, DType::int64});
  checks.dense(name, values);
  if (values.device != kOnHost) return;
  if (values.dtype == DType::float32) {
    // The usual case, in a loop that vectorises: at M = 1 this check is a visible part of a call.
    const auto* first = static_cast<const float*>(values.data);
    if (std::count_if(first, first + count, [](float x) { return std::isfinite(x); }) == count)
      return;
  }
  for (int64_t i = 0; i < count; ++i) {
    const double value = read_element(values, i);
    checks.require(std::isfinite(value), name, "[", i, "] is ", value, ", but must be finite");
  }
}

void check_output_stage(const CheckedMatmul& call) {
  const LutMatmulArgs& args = call.args;
  const LutMatmulProblem& problem = call.problem;
  const DType dtype = args.out.dtype;
  kChecks.dtype("out_dtype", dtype,
                {DType::int32, DType::int8, DType::float16, DType::bfloat16, DType::float32});
  kChecks.exactly("out", args.out, dtype, {problem.m, problem.n});
  kChecks.dense("out", args.out, 1);
  if (args.bias) {
    kChecks.exactly("bias", *args.bias, DType::int32, {problem.n});
    kChecks.dense("bias", *args.bias);
  }
  if (args.scale) {
    kChecks.require(dtype != DType::int32,
                    "scale was given, but an int32 result is the exact sum; ",
                    "set out_dtype to int8, float16, bfloat16 or float32");
    kChecks.dtype("scale", args.scale->dtype, {DType::float32});
    check_per_column(kChecks, "scale", *args.scale, problem.n);
  }
  if (args.offset) {
    kChecks.require(dtype == DType::int8, "offset was given, but out_dtype is ", dtype,
                    "; it applies to int8 only");
    check_per_column(kChecks, "offset", *args.offset, problem.n);
  }
  // One number may stay on the host, wherever the rest is.
  const auto unless_number = [&](const std::optional<TensorView>& values) {
    const bool travels = values && values->device == kOnHost && args.x.device != kOnHost &&
                         element_count(values->shape) == 1;
    return travels ? std::nullopt : values;
  };
  kChecks.writable("out", args.out,
                   {args.x, args.bias, unless_number(args.scale), unless_number(args.offset)});
  check_sums_fit(args);
}

double column_value(const TensorView& values, int64_t column) {
  return read_element(values, values.rank() == 0 || values.shape[0] == 1 ? 0 : column);
}

int32_t rounded_offset(const TensorView& offsets, int64_t column) {
  return static_cast<int32_t>(
      std::clamp(std::nearbyint(column_value(offsets, column)), -256.0, 255.0));
}

void check_output_stage(const CheckedLinear& call) {
  const LutLinearArgs& args = call.args;
  const Checks& checks = kLinearChecks;
  checks.exactly("out", args.out, args.x.dtype, linear_out_shape(args));
  checks.dense("out", args.out, args.out.rank() == 2 ? 1 : 0);
  if (args.bias) {
    checks.float_dtype("bias", args.bias->dtype);
    checks.exactly("bias", *args.bias, args.bias->dtype, {args.weights.n()});
    checks.dense("bias", *args.bias);
  }
  checks.writable("out", args.out, {args.x, args.bias});
}

CheckedMatmul resolve(const LutMatmulArgs& args) {
  const LutWeights& weights = args.weights;
  kChecks.require(
      !weights.scale_dtype(),
      "the weights have scales, which an integer product cannot apply; call lut_linear");
  kChecks.rank("x", args.x, 2, "[M, K]");
  kChecks.dtype("x", args.x.dtype, {DType::int8});
  kChecks.require(args.x.shape[1] == weights.k(), "x has shape ", args.x.shape,
                  ", but the weights have K = ", weights.k());
  kChecks.dense("x", args.x, 1);
  check_beside(kChecks, weights, args.x);
  return {args, problem_for(kChecks, args.x.shape[0], weights)};
}

CheckedLinear resolve(const LutLinearArgs& args) {
  const LutWeights& weights = args.weights;
  const TensorView& x = args.x;
  kLinearChecks.view("x", x);
  kLinearChecks.float_dtype("x", x.dtype);
  kLinearChecks.require(x.rank() > 0 && x.shape.back() == weights.k(), "x has shape ", x.shape,
                        ", but the weights have K = ", weights.k());
  kLinearChecks.dense("x", x, x.rank() - 1);
  check_beside(kLinearChecks, weights, x);
  return {args, problem_for(kLinearChecks, element_count(leading_axes(x.shape)), weights)};
}

}  // namespace tilery::ops::lut_matmul

tilery::LutMatmulProblem tilery::problem_of(const LutMatmulArgs& args) {
  return ops::lut_matmul::for_any_tables(ops::lut_matmul::resolve(args).problem);
}

tilery::LutMatmulProblem tilery::problem_of(const LutLinearArgs& args) {
  return ops::lut_matmul::for_any_tables(ops::lut_matmul::resolve(args).problem);
}
