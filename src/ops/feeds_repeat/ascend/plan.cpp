#include "ops/feeds_repeat/plan.hpp"
#include "target/catalogue.hpp"

namespace tilery::ops::feeds_repeat {

// Counts stream through a small buffer of their own, so there may be any number of them.
void lay_out_ascend_buffers(FeedsRepeatPlan& plan) {
  const FeedsRepeatProblem& problem = plan.problem;
  Tiling& tiling = plan.tiling;
  plan.add_kernel(kAscendKernel);
  constexpr int64_t kCopies = 2;  // One piece loads while the other is stored.
  const int64_t ub_bytes = tiling.target.bytes_of("ub");
  const int64_t element = size_of(problem.dtype);
  const int64_t count_bytes = clamp(round_down(ub_bytes / 16, kUbAlignBytes), kUbAlignBytes, 8192);
  const int64_t room = round_down(greater(ub_bytes - count_bytes, 0) / kCopies, kUbAlignBytes);
  const int64_t data_bytes =
      greater(lesser(round_up(problem.row_elements * element, kUbAlignBytes), room), kUbAlignBytes);
  tiling.block = {1, data_bytes / element};
  tiling.buffers = {{"ub", "row piece", data_bytes, kCopies}, {"ub", "counts", count_bytes, 1}};
}

}  // namespace tilery::ops::feeds_repeat
