#include "ops/lut_matmul/plan.hpp"
#include "gpu/execution.hpp"
#include "ops/lut_matmul/weights/packed.hpp"

namespace tilery::ops::lut_matmul {

void lay_out_gpu_blocks(TiledProduct& plan, bool scaled) {
  const LutMatmulProblem& problem = plan.problem;
  const auto widest_scales = scaled ? std::optional(DType::float32) : std::nullopt;
  const cuda::RecordForm form(format_of(problem.bits, problem.group, widest_scales), problem.n,
                              problem.k);
  const GpuKernel& kernel = choose_gpu_kernel(problem, form, plan.tiling.target);
  plan.add_kernel(kernel);
  const cuda::BlockShape shape = cuda::kBlockShapes[kernel.shape];
  plan.tiling.block = {shape.rows, shape.columns(), cuda::kSlabDepth};
  plan.tiling.buffers = buffers_of(kernel, form);

  cuda::Layout& layout = plan.gpu;
  layout.shape = kernel.shape;
  layout.x = plan.add_common(saturating_product(problem.m, form.slabs, cuda::kSlabDepth));
  if (scaled) {
    const int64_t bytes = saturating_product(round_up(problem.m, 4), form.slabs, form.spans, 4);
    layout.x_scales = plan.add_common(bytes);
    layout.x_sums = plan.add_common(bytes);
  }
  layout.blocks = gpu::split_into_blocks(plan.tiling, {kN, kM});
}

}  // namespace tilery::ops::lut_matmul
