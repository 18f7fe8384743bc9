#include "ops/lut_matmul/reference.hpp"

#include <cmath>
#include <numeric>
#include <vector>

#include "base/allow_interrupt.hpp"
#include "base/elements.hpp"

namespace tilery::ops::lut_matmul {
namespace {

void write_result(const LutMatmulArgs& args, int64_t m, int64_t n, int64_t sum) {
  if (args.bias) sum += integer_at(*args.bias, n);
  const auto scale = static_cast<float>(args.scale ? column_value(*args.scale, n) : 1);
  double value = static_cast<float>(sum) * scale;
  if (args.out.dtype == DType::int32) {
    value = static_cast<double>(sum);
  } else if (args.out.dtype == DType::int8) {
    const int32_t offset = args.offset ? rounded_offset(*args.offset, n) : 0;
    value = std::clamp(std::clamp(std::nearbyint(value), -256.0, 255.0) + offset, -128.0, 127.0);
  } else if (args.out.dtype == DType::float16) {
    value = std::clamp(value, -65504.0, 65504.0);
  }
  write_element(args.out, offset_of(args.out, m, n), value);
}

double entry_at(const TensorView& codes, const TensorView& tables, LutGroup group, int64_t n,
                int64_t k) {
  return element_at(tables, n / group.n, k / group.k, element_at(codes, n, k));
}

}  // namespace

int64_t reference_sum(const TensorView& x, int64_t m, int64_t first_k,
                      std::span<const int8_t> weights) {
  const int8_t* row = static_cast<const int8_t*>(x.data) + m * x.strides[0] + first_k;
  int32_t sum = 0;  // Validation has made sure that it fits.
  for (size_t k = 0; k < weights.size(); ++k) sum += row[k] * weights[k];
  return sum;
}

void reference(const LutMatmulArgs& args, const TensorView& codes, const TensorView& tables,
               int64_t column_step) {
  const CheckedMatmul call = resolve(args);
  check_output_stage(call);
  const LutMatmulProblem& problem = call.problem;
  std::vector<int8_t> weights(problem.k);
  for (int64_t n = 0; n < problem.n; n += column_step) {
    allow_interrupt();
    for (int64_t k = 0; k < problem.k; ++k)
      weights[k] = static_cast<int8_t>(entry_at(codes, tables, problem.group, n, k));
    for (int64_t m = 0; m < problem.m; ++m) {
      write_result(args, m, n, reference_sum(args.x, m, 0, weights));
    }
  }
}

void reference(const LutLinearArgs& args, const TensorView& codes, const TensorView& tables,
               const std::optional<TensorView>& scales, int64_t column_step) {
  const LutMatmulProblem problem = problem_of(args);
  const int axes = args.x.rank() - 1;
  std::vector<double> x(problem.m * problem.k);
  for (int64_t i = 0; i < std::ssize(x); ++i)
    x[i] = read_element(args.x, offset_of_row(args.x, axes + 1, i));
  std::vector<double> weights(problem.k);
  for (int64_t n = 0; n < problem.n; n += column_step) {
    allow_interrupt();
    for (int64_t k = 0; k < problem.k; ++k) {
      const double scale = scales ? element_at(*scales, n, k / problem.group.k) : 1;
      weights[k] = scale * entry_at(codes, tables, problem.group, n, k);
    }
    for (int64_t m = 0; m < problem.m; ++m) {
      const double bias = args.bias ? element_at(*args.bias, n) : 0;
      write_element(
          args.out, offset_of_row(args.out, axes, m) + n,
          std::inner_product(weights.begin(), weights.end(), x.begin() + m * problem.k, bias));
    }
  }
}

}  // namespace tilery::ops::lut_matmul
