// What the matmul is asked to compute, and its validation.
#pragma once

#include "base/checks.hpp"
#include "base/elements.hpp"
#include "tilery/lut_matmul.hpp"

namespace tilery::ops::lut_matmul {

inline constexpr Checks kChecks("lut_matmul", Devices::cpu_or_gpu);
inline constexpr Checks kLinearChecks("lut_linear", Devices::cpu_or_gpu);

enum AxisIndex : uint8_t { kM, kN, kK };

void validate(const LutMatmulProblem& problem, const Checks& checks = kChecks);
Space space_of(const LutMatmulProblem& problem);

void check_planned(const Checks& checks, const LutMatmulProblem& found,
                   const LutMatmulProblem& planned);

inline Dims linear_out_shape(const LutLinearArgs& args) {
  return with_last(args.x.shape, args.weights.n());
}

void check_beside(const Checks& checks, const LutWeights& weights, const TensorView& x);

// 128 * K * max|table|
int64_t largest_sum(const LutWeights& weights);

// Everything about a call; and the values of its bias, scale and offset, if they are on the host.
void check_call(const LutMatmulArgs& args);

// A scale or an offset: one finite value, or one for each of n columns.
void check_per_column(const Checks& checks, std::string_view name, const TensorView& values,
                      int64_t n);

// The entry for one column of a scale or an offset, which may be a single value.
double column_value(const TensorView& values, int64_t column);

// As the output stage applies it: a whole number from -256 to 255.
int32_t rounded_offset(const TensorView& offsets, int64_t column);

}  // namespace tilery::ops::lut_matmul
