#include "ops/feeds_repeat/plan.hpp"
#include "gpu/sort.hpp"

namespace tilery::ops::feeds_repeat {

void lay_out_gpu_blocks(FeedsRepeatPlan& plan) {
  constexpr int64_t kMostRows = 2048;  // Their sources take 16 KB, which leaves room for 8 blocks.
  const FeedsRepeatProblem& problem = plan.problem;
  const int64_t element = size_of(problem.dtype);
  plan.add_kernel(kGpuKernel);
  cuda::Layout& layout = plan.gpu;
  layout.block_bytes = clamp(problem.row_elements * element, element, cuda::kBlockBytes);
  layout.block_rows = lesser(cuda::kBlockBytes / layout.block_bytes, kMostRows);
  layout.ends = plan.add_common(8 * problem.rows);
  layout.scan = plan.add_common(gpu::scan_scratch_bytes(problem.rows));
  plan.tiling.block = {layout.block_rows, layout.block_bytes / element};
  plan.tiling.buffers = {{"shared", "source rows", 8 * (2 + layout.block_rows), 1}};
  layout.blocks = gpu::split_into_blocks(plan.tiling, {kRow, kElement});
}

}  // namespace tilery::ops::feeds_repeat
