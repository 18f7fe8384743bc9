#include "ops/sparse_conv3d/plan.hpp"

namespace tilery::ops::sparse_conv3d {

// A block multiplies every tap, live or not, so all blocks cost the same.
void lay_out_gpu_blocks(ConvPlan& plan) {
  const int64_t element = size_of(plan.sizes.dtype);
  const GpuKernel& kernel = choose_gpu_kernel(plan.sizes.out_channels);
  plan.add_kernel(kernel);
  cuda::Layout& layout = plan.gpu;
  layout.filters = kernel.filters;
  layout.channels = round_up(plan.sizes.in_channels, 16 / element);
  const int64_t filter_bytes = volume_of(plan.sizes.kernel) * layout.channels * element;
  kChecks.in_range("on a GPU, the bytes of one filter", filter_bytes, 0, kInt32Max);
  layout.features = plan.add_common(plan.sizes.inputs * layout.channels * element);
  layout.weights = plan.add_common(plan.sizes.out_channels * filter_bytes);
  plan.tiling.block = {cuda::kBlockOutputs};
  plan.tiling.buffers = {
      {"shared", "gathered rows", cuda::kBlockOutputs * cuda::kSharedRowBytes, cuda::kStages},
      {"shared", "weights", layout.filters * cuda::kSharedRowBytes, cuda::kStages},
      {"registers", "sums", 4 * cuda::kBlockOutputs * layout.filters, 1}};
  layout.blocks = gpu::split_into_blocks(plan.tiling, {0});
}

}  // namespace tilery::ops::sparse_conv3d
