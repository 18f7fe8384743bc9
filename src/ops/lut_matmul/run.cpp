#include "ops/run.hpp"
#include "base/elements.hpp"
#include "ops/lut_matmul/cuda/entries.hpp"
#include "ops/lut_matmul/plan.hpp"
#include "ops/lut_matmul/weights/packed.hpp"
#include "plan/execution.hpp"

namespace tilery::ops::lut_matmul {

void CheckedMatmul::run(const Plan& plan, const Context& context) const {
  const auto& state = state_of<LutMatmulPlan>(plan, kChecks);
  check_planned(kChecks, problem, state.problem);
  check_output_stage(*this);
  if (args.x.device != kOnHost) {
    return cuda::multiply(gpu::Execution(plan, args.x.device, context), state.gpu, args);
  }
  const Execution execution(plan, context);

  Job whole{.codes = args.weights.packed().codes,
            .x = static_cast<const int8_t*>(args.x.data),
            .x_stride = args.x.strides[0],
            .out = args.out.data,
            .out_stride = args.out.strides[0],
            .out_dtype = args.out.dtype,
            .layout = state.scratch};
  if (args.bias) whole.bias = args.bias->data;
  if (args.scale && element_count(args.scale->shape) == 1) {
    whole.scale = *static_cast<const float*>(args.scale->data);
  } else if (args.scale) {
    whole.scales = static_cast<const float*>(args.scale->data);
  }
  if (args.offset) {
    auto* offsets = execution.common<int32_t>(state.rounded_offsets);
    for (int64_t n = 0; n < problem.n; ++n) offsets[n] = rounded_offset(*args.offset, n);
    whole.offsets = offsets;
  }

  const CpuKernel<MatmulEntries>& kernel = state.cpu_kernels.for_tables(problem.table_range);
  const Multiply multiply = kernel.multiply_in(kernel.entries(kChecks));
  execution.for_each_tile([&](int64_t tile, std::byte* scratch) {
    multiply(job_for(whole, state.tiling.tiles[tile]), scratch);
  });
}

}  // namespace tilery::ops::lut_matmul

void tilery::run(const Plan& plan, const LutMatmulArgs& args, const Context& context) {
  ops::lut_matmul::resolve(args).run(plan, context);
}

void tilery::lut_matmul(const LutMatmulArgs& args) { plan_and_run(ops::lut_matmul::resolve(args)); }
