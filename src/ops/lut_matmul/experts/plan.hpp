#pragma once

#include "ops/lut_matmul/experts/cpu/kernels.hpp"
#include "ops/lut_matmul/experts/problem.hpp"
#include "ops/lut_matmul/experts/product.hpp"

namespace tilery::ops::lut_matmul::experts {

using RowKernel = BuiltKernel<RowEntries>;

KernelList row_kernel_list();

struct GroupedPlan : detail::PlanState {
  LutGroupedLinearProblem problem;
  int64_t pass_rows = 0;
  ProductPlan product;

  // Offsets into the common workspace, and then into a core's scratch.
  int64_t starts = 0;
  int64_t rounded = 0;
  int64_t for_kernels = 0;
};

struct MoePlan : detail::PlanState {
  LutMoeProblem problem;
  int64_t pass_tokens = 0;
  ProductPlan gate;
  ProductPlan up;
  ProductPlan down;
  const RowKernel* row_kernel = nullptr;
  int64_t row_block = 0;  // The most slots that are multiplied at once.

  // Offsets into the common workspace.
  int64_t choices = 0;       // int32 [token][top_k]: the ids, once checked.
  int64_t starts = 0;        // int32 [expert + 2]
  int64_t slot_tokens = 0;   // int32 [slot]
  int64_t slot_weights = 0;  // float [slot]
  int64_t x_for_gate = 0;    // These two are rounded rows, one for each token.
  int64_t x_for_up = 0;
  int64_t activated = 0;  // float [slot][float_stride(I)]
  int64_t for_down = 0;   // The same, rounded.
  int64_t sums = 0;       // float [token][float_stride(H)]

  // Offsets into a core's scratch.
  int64_t for_kernels = 0;
  int64_t gate_rows = 0;  // These two are a block's rounded rows of x, side by side.
  int64_t up_rows = 0;
  int64_t results = 0;
};

// The results that a core holds at once. They stay in L2 beside a block's rows.
inline constexpr int64_t kResultsInBlock = 16384;

// An odd number of lines, so that one column of many rows is spread over the cache's sets.
constexpr int64_t float_stride(int64_t columns) {
  constexpr int64_t kInLine = kLineBytes / sizeof(float);
  return (ceil_div(columns, kInLine) | 1) * kInLine;
}

}  // namespace tilery::ops::lut_matmul::experts
