// lut_linear: rounds every row of x into the common workspace, then runs the tiles.
#include "ops/lut_matmul/cuda/entries.hpp"
#include "ops/lut_matmul/plan.hpp"
#include "ops/lut_matmul/rounding.hpp"
#include "ops/lut_matmul/weights/packed.hpp"
#include "ops/run.hpp"
#include "plan/execution.hpp"

namespace tilery::ops::lut_matmul {
namespace {

using LinearKernel = CpuKernel<LinearEntries>;

void multiply_rounded(const LinearKernel& kernel, const LutLinearPlan& plan,
                      const LutLinearArgs& args, const Execution& execution,
                      const std::byte* quantised) {
  Job whole{.codes = args.weights.packed().codes,
            .quantised = quantised,
            .out = args.out.data,
            .out_stride = args.out.rank() == 2 ? args.out.strides[0] : plan.problem.n,
            .out_dtype = args.out.dtype,
            .layout = plan.scratch};
  if (args.bias) {
    whole.bias = args.bias->data;
    whole.bias_dtype = args.bias->dtype;
  }
  const Multiply multiply = kernel.multiply_in(kernel.entries(kLinearChecks));
  execution.for_each_tile([&](int64_t tile, std::byte* scratch) {
    multiply(job_for(whole, plan.tiling.tiles[tile]), scratch);
  });
}

}  // namespace

void CheckedLinear::run(const Plan& plan, const Context& context) const {
  const auto& state = state_of<LutLinearPlan>(plan, kLinearChecks);
  check_planned(kLinearChecks, problem, state.problem);
  if (state.tiling.target.kind == TargetKind::cuda)
    kLinearChecks.as_planned("the weights' format", problem.format, state.problem.format);
  check_output_stage(*this);
  if (device() != kOnHost)
    return cuda::multiply(gpu::Execution(plan, device(), context), state.gpu, args);
  const Execution execution(plan, context);
  if (state.tiling.tiles.empty()) return;

  const LinearKernel& kernel = state.cpu_kernels.for_tables(problem.table_range);
  auto* quantised = execution.common<std::byte>(state.quantised);
  round_rows(kernel.entries(kLinearChecks), kernel.sums, args.weights.packed().codes, args.x,
             {0, problem.m}, execution.workers(), quantised);
  multiply_rounded(kernel, state, args, execution, quantised);
}

}  // namespace tilery::ops::lut_matmul

void tilery::run(const Plan& plan, const LutLinearArgs& args, const Context& context) {
  ops::lut_matmul::resolve(args).run(plan, context);
}

void tilery::lut_linear(const LutLinearArgs& args) { plan_and_run(ops::lut_matmul::resolve(args)); }
