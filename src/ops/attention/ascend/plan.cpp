#include "ops/attention/plan.hpp"
#include "plan/memory_use.hpp"
#include "target/catalogue.hpp"

namespace tilery::ops::attention {

// A square block of scores passes from the cube core to its vector cores and back. L0 takes the
// head's elements one block's width at a time, so only L1 and UB grow with the head size.
void lay_out_ascend_buffers(AttentionPlan& plan) {
  const AttentionProblem& problem = plan.problem;
  Tiling& tiling = plan.tiling;
  plan.add_kernel(kAscendKernel);
  const int64_t element = size_of(problem.dtype);
  const int64_t head_dim = round_up(problem.head_dim, kCubeSide);
  const int64_t value_dim = round_up(value_dim_of(problem), kCubeSide);
  const int64_t helpers = clamp(tiling.target.vector_cores / tiling.target.cores, 1, 2);
  for (int64_t side = 128; side >= kCubeSide; side /= 2) {
    const int64_t rows = side / helpers;
    tiling.block = {1, 1, side, side};
    tiling.buffers = {{"l1", "queries", side * head_dim * element, 1},
                      {"l1", "keys", side * head_dim * element, 2},
                      {"l1", "values", side * value_dim * element, 2},
                      {"l1", "weights", side * side * element, 2},
                      {"l0a", "left", side * side * element, 2},
                      {"l0b", "right", side * side * element, 2},
                      {"l0c", "product", side * side * 4, 2},
                      {"ub", "scores", rows * side * 4, 2},
                      {"ub", "weights", rows * side * element, 1},
                      {"ub", "sums", rows * value_dim * 4, 1},
                      {"ub", "statistics", rows * kUbAlignBytes, 3}};
    if (fits(tiling.buffers, tiling.target)) return;
  }
}

}  // namespace tilery::ops::attention
