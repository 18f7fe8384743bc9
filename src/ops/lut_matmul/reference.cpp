#include "ops/lut_matmul/reference.hpp"

#include <cmath>
#include <vector>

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
  check_call(args);
  const LutMatmulProblem problem = problem_of(args);
  std::vector<int8_t> weights(problem.k);
  for (int64_t n = 0; n < problem.n; n += column_step) {
    for (int64_t k = 0; k < problem.k; ++k) {
      weights[k] = static_cast<int8_t>(
          element_at(tables, n / problem.group.n, k / problem.group.k, element_at(codes, n, k)));
    }
    for (int64_t m = 0; m < problem.m; ++m) {
      write_result(args, m, n, reference_sum(args.x, m, 0, weights));
    }
  }
}

}  // namespace tilery::ops::lut_matmul
