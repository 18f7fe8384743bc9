#include "ops/run.hpp"
#include "ops/sparse_conv3d/map.hpp"
#include "ops/sparse_conv3d/weight_grad/plan.hpp"
#include "plan/geometry.hpp"

namespace tilery::ops::sparse_conv3d {
namespace {

void check_gradients(const CheckedWeightGrad& call) {
  const Checks& checks = kWeightGradChecks;
  const SparseConv3dWeightGradArgs& args = call.args;
  check_weight(checks, "grad_weight", args.grad_weight, call.problem);
  checks.dense("grad_weight", args.grad_weight);
  checks.writable("grad_weight", args.grad_weight, {args.features, args.grad_out});
  if (!args.grad_bias) return;
  checks.exactly("grad_bias", *args.grad_bias, call.problem.dtype, {call.problem.out_channels});
  checks.dense("grad_bias", *args.grad_bias);
  checks.writable("grad_bias", *args.grad_bias, {args.features, args.grad_out, args.grad_weight});
}

}  // namespace

CheckedWeightGrad resolve(const SparseConv3dWeightGradArgs& args) {
  const Checks& checks = kWeightGradChecks;
  check_features(checks, args.features, args.map);
  check_grad_out(checks, args.grad_out, args.map);
  checks.dtype("grad_out", args.grad_out.dtype, {args.features.dtype});
  CheckedWeightGrad call{
      args, {args.map, args.features.shape[1], args.grad_out.shape[1], args.features.dtype}};
  validate(checks, call.problem);
  return call;
}

void CheckedWeightGrad::run(const Plan& plan, const Context& context) const {
  const auto& state = state_of<WeightGradPlan>(plan, kWeightGradChecks);
  require_planned(kWeightGradChecks, problem, state.sizes);
  check_gradients(*this);
  const MapData& map = args.map.data();
  if (map.gpu) return cuda::weight_grad(gpu::Execution(plan, device(), context), state.gpu, args);

  const Execution execution(plan, context);
  const WeightGradJob job{.dtype = problem.dtype,
                          .in_channels = problem.in_channels,
                          .out_channels = problem.out_channels,
                          .features = args.features.data,
                          .feature_stride = args.features.strides[0],
                          .grad_out = args.grad_out.data,
                          .grad_stride = args.grad_out.strides[0],
                          .taps = map.taps.data(),
                          .tap_count = std::ssize(map.taps),
                          .input_rows = map.in->rows.data(),
                          .output_rows = map.out->rows.data(),
                          .outputs = map.out->count,
                          .grad_weight = args.grad_weight.data,
                          .grad_bias = args.grad_bias ? args.grad_bias->data : nullptr,
                          .sums = execution.common<float>(state.sums),
                          .layout = state.scratch};
  const WeightGradEntries& kernels = state.cpu_kernel->entries(kWeightGradChecks);
  execution.for_each_tile([&](int64_t tile, std::byte* scratch) {
    const Range taps = along(state.tiling.tiles[tile].box, kTap);
    const Range filters = along(state.tiling.tiles[tile].box, kFilter);
    kernels.add_up_taps(job, taps.intersect({0, job.tap_count}), filters, scratch);
    if (args.grad_bias && taps.contains(job.tap_count)) kernels.add_up_bias(job, filters);
  });
}

}  // namespace tilery::ops::sparse_conv3d

tilery::SparseConv3dProblem tilery::problem_of(const SparseConv3dWeightGradArgs& args) {
  return ops::sparse_conv3d::resolve(args).problem;
}

void tilery::run(const Plan& plan, const SparseConv3dWeightGradArgs& args, const Context& context) {
  ops::sparse_conv3d::resolve(args).run(plan, context);
}

void tilery::sparse_conv3d_weight_grad(const SparseConv3dWeightGradArgs& args) {
  plan_and_run(ops::sparse_conv3d::resolve(args));
}
