#include "base/elements.hpp"
#include "gpu/plan_and_run.hpp"
#include "ops/lut_matmul/cuda/entries.hpp"
#include "ops/lut_matmul/plan.hpp"
#include "ops/lut_matmul/weights.hpp"
#include "plan/execution.hpp"
#include "simd/dispatch.hpp"

namespace tilery {

using namespace ops::lut_matmul;

void run(const Plan& plan, const LutMatmulArgs& args, const Context& context) {
  const auto& state = state_of<LutMatmulPlan>(plan, kChecks);
  const LutMatmulProblem found = problem_of(args);
  check_planned(kChecks, found, state.problem);
  check_call(args);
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
    auto* offsets = execution.shared<int32_t>(state.rounded_offsets);
    for (int64_t n = 0; n < found.n; ++n) offsets[n] = rounded_offset(*args.offset, n);
    whole.offsets = offsets;
  }

  with_byte_kernels<Kernels>([&](auto kernels) {
    execution.for_each_tile([&](int64_t tile, std::byte* scratch) {
      kernels.multiply(job_for(whole, state.tiling.tiles[tile]), scratch);
    });
  });
}

void lut_matmul(const LutMatmulArgs& args) {
  plan_and_run_on(args.x.device, args, plan_lut_matmul);
}

}  // namespace tilery
