// What the matmul is asked to compute, and its validation.
#pragma once

#include "base/checks.hpp"
#include "base/elements.hpp"
#include "tilery/lut_matmul.hpp"

namespace tilery::ops::lut_matmul {

inline constexpr Checks kChecks("lut_matmul", Devices::cpu_or_gpu);
inline constexpr Checks kLinearChecks("lut_linear", Devices::cpu_or_gpu);

enum AxisIndex : uint8_t { kM, kN, kK };

// See ops/run.hpp.
struct CheckedMatmul {
  const LutMatmulArgs& args;
  LutMatmulProblem problem;

  int device() const { return args.x.device; }
  Plan plan(const Target& target) const;
  void run(const Plan& plan, const Context& context) const;
};

CheckedMatmul resolve(const LutMatmulArgs& args);

struct CheckedLinear {
  const LutLinearArgs& args;
  LutMatmulProblem problem;

  int device() const { return args.x.device; }
  Plan plan(const Target& target) const;
  void run(const Plan& plan, const Context& context) const;
};

CheckedLinear resolve(const LutLinearArgs& args);

void validate(const LutMatmulProblem& problem, const Checks& checks = kChecks);
Space space_of(const LutMatmulProblem& problem);

void check_planned(const Checks& checks, const LutMatmulProblem& found,
                   const LutMatmulProblem& planned);

inline Dims linear_out_shape(const LutLinearArgs& args) {
  return with_last(args.x.shape, args.weights.n());
}

// 128 * K * max|table|
int64_t largest_sum(const LutWeights& weights);

// What resolve() leaves: the output, and the bias, scale and offset, with their values if they are
// on the host.
void check_output_stage(const CheckedMatmul& call);
void check_output_stage(const CheckedLinear& call);

// A scale or an offset: one finite value, or one for each of n columns.
void check_per_column(const Checks& checks, std::string_view name, const TensorView& values,
                      int64_t n);

// The entry for one column of a scale or an offset, which may be a single value.
double column_value(const TensorView& values, int64_t column);

// As the output stage applies it: a whole number from -256 to 255.
int32_t rounded_offset(const TensorView& offsets, int64_t column);

}  // namespace tilery::ops::lut_matmul
