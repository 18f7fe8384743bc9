#include "ops/lut_matmul/plan.hpp"
#include "gpu/execution.hpp"
#include "ops/lut_matmul/weights/packed.hpp"

namespace tilery::ops::lut_matmul {
namespace {

template <class Form>
void lay_out_blocks(TiledProduct& plan, const Form& form, bool scaled) {
  const LutMatmulProblem& problem = plan.problem;
  const GpuKernel& kernel = choose_gpu_kernel(problem, form, plan.tiling.target);
  plan.add_kernel(kernel);
  const cuda::BlockShape shape = kernel.block();
  plan.tiling.block = {shape.rows, shape.columns(), cuda::kSlabDepth};
  plan.tiling.buffers = buffers_of(shape, form);

  cuda::Layout& layout = plan.gpu;
  layout.shape = kernel.shape;
  layout.x = plan.add_common(saturating_product(problem.m, form.slabs, cuda::kSlabDepth));
  if (scaled) {
    const int64_t bytes = saturating_product(round_up(problem.m, 4), form.slabs, form.spans, 4);
    layout.x_scales = plan.add_common(bytes);
    layout.x_sums = plan.add_common(bytes);
    layout.outlier_counts = plan.add_common(round_up(problem.m, cuda::kCountsInWord));
    layout.outliers =
        plan.add_common(saturating_product(problem.m, cuda::kMostOutliers, sizeof(cuda::Outlier)));
    // Each part searches the whole row, so only multiprocessors that would be idle get one.
    layout.row_parts = clamp(plan.tiling.target.cores / greater(problem.m, 1), 1,
                             ceil_div(form.slabs, cuda::kRoundingWarps));
  }
  layout.blocks = gpu::split_into_blocks(plan.tiling, {kN, kM});
}

}  // namespace

void lay_out_gpu_blocks(TiledProduct& plan, bool scaled) {
  LutMatmulProblem& problem = plan.problem;
  kChecks.require(scaled || problem.format == 1,
                  "format is 2, but an integer product takes only weights of format 1");
  if (!is_plain_width(problem.bits)) problem.format = 2;
  const auto widest_scales = scaled ? std::optional(DType::float32) : std::nullopt;
  const WeightFormat format = format_of(problem.bits, problem.group, widest_scales);
  if (problem.format == 1)
    return lay_out_blocks(plan, cuda::RecordForm(format, problem.n, problem.k), scaled);
  lay_out_blocks(plan, cuda::PackedForm(format, problem.n, problem.k), scaled);
}

}  // namespace tilery::ops::lut_matmul
