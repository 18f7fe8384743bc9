// lut_linear: quantises every row of x into the shared workspace, then runs the tiles.
#include "base/elements.hpp"
#include "gpu/plan_and_run.hpp"
#include "ops/lut_matmul/cuda/entries.hpp"
#include "ops/lut_matmul/plan.hpp"
#include "ops/lut_matmul/weights.hpp"
#include "plan/execution.hpp"
#include "simd/dispatch.hpp"

namespace tilery {

using namespace ops::lut_matmul;

namespace {

void check_linear_call(const LutLinearArgs& args) {
  const Checks& checks = kLinearChecks;
  checks.exactly("out", args.out, args.x.dtype, linear_out_shape(args));
  checks.dense("out", args.out, args.out.rank() == 2 ? 1 : 0);
  if (args.bias) {
    checks.float_dtype("bias", args.bias->dtype);
    checks.exactly("bias", *args.bias, args.bias->dtype, {args.weights.n()});
    checks.dense("bias", *args.bias);
  }
  checks.writable("out", args.out, {args.x, args.bias});
}

}  // namespace

LutMatmulProblem problem_of(const LutLinearArgs& args) {
  const LutWeights& weights = args.weights;
  const TensorView& x = args.x;
  kLinearChecks.view("x", x);
  kLinearChecks.float_dtype("x", x.dtype);
  kLinearChecks.require(x.rank() > 0 && x.shape.back() == weights.k(), "x has shape ", x.shape,
                        ", but the weights have K = ", weights.k());
  kLinearChecks.dense("x", x, x.rank() - 1);
  check_beside(kLinearChecks, weights, x);
  return {element_count(leading_axes(x.shape)), weights.n(), weights.k(), weights.bits(),
          weights.group()};
}

void run(const Plan& plan, const LutLinearArgs& args, const Context& context) {
  const auto& state = state_of<LutLinearPlan>(plan, kLinearChecks);
  const LutMatmulProblem problem = problem_of(args);
  check_planned(kLinearChecks, problem, state.problem);
  check_linear_call(args);
  if (args.x.device != kOnHost) {
    return cuda::multiply(gpu::Execution(plan, args.x.device, context), state.gpu, args);
  }
  const Execution execution(plan, context);
  if (state.tiling.tiles.empty()) return;

  auto* quantised = execution.shared<std::byte>(state.quantised);
  Job whole{.codes = args.weights.packed().codes,
            .quantised = quantised,
            .out = args.out.data,
            .out_stride = args.out.rank() == 2 ? args.out.strides[0] : problem.n,
            .out_dtype = args.out.dtype,
            .layout = state.scratch};
  if (args.bias) {
    whole.bias = args.bias->data;
    whole.bias_dtype = args.bias->dtype;
  }

  with_byte_kernels<LinearKernels>([&](auto kernels) {
    const int64_t task_rows = ceil_div(1 << 15, problem.k + 1);  // Worth waking a thread for.
    execution.workers().parallel_for(ceil_div(problem.m, task_rows), [&](int64_t task, int) {
      for (int64_t row = task * task_rows; row < lesser((task + 1) * task_rows, problem.m); ++row) {
        const int64_t offset =
            offset_of_row(args.x, args.x.rank() - 1, row) * size_of(args.x.dtype);
        kernels.quantise(whole.codes, args.x.dtype,
                         static_cast<const std::byte*>(args.x.data) + offset, row, quantised);
      }
    });
    kernels.quantise(whole.codes, args.x.dtype, nullptr, problem.m, quantised);
    execution.for_each_tile([&](int64_t tile, std::byte* scratch) {
      kernels.multiply(job_for(whole, state.tiling.tiles[tile]), scratch);
    });
  });
}

void lut_linear(const LutLinearArgs& args) {
  plan_and_run_on(args.x.device, args, plan_lut_linear);
}

}  // namespace tilery
