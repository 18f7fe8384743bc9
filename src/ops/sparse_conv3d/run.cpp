#include "ops/run.hpp"
#include "base/elements.hpp"
#include "ops/sparse_conv3d/map.hpp"
#include "ops/sparse_conv3d/plan.hpp"
#include "plan/execution.hpp"
#include "plan/geometry.hpp"

namespace tilery::ops::sparse_conv3d {

ConvJob job_for(const ConvPlan& plan, const SparseMap& map, const TensorView& features,
                const MutableTensorView& out) {
  const MapData& data = map.data();
  return {.dtype = plan.sizes.dtype,
          .in_channels = plan.sizes.in_channels,
          .out_channels = plan.sizes.out_channels,
          .features = features.data,
          .feature_stride = features.strides[0],
          .out = out.data,
          .out_stride = out.strides[0],
          .taps = data.taps.data(),
          .tap_count = std::ssize(data.taps),
          .input_rows = data.in->rows.data(),
          .output_rows = data.out->rows.data(),
          .repeats = data.repeats,
          .layout = plan.scratch};
}

void CheckedConv::run(const Plan& plan, const Context& context) const {
  const auto& state = state_of<ConvPlan>(plan, kChecks);
  const detail::MapData& map = args.map.data();
  require_planned(kChecks, problem, state.sizes);
  check_output(args);
  if (map.gpu) {
    kChecks.as_planned("the number of inputs", map.in->count, state.sizes.inputs);
    return cuda::convolve(gpu::Execution(plan, args.map.device(), context), state.gpu, args);
  }
  const Execution execution(plan, context);

  ConvJob job = job_for(state, args.map, args.features, args.out);
  job.bias = args.bias ? args.bias->data : nullptr;
  job.relu = args.relu;
  job.packed_weights = execution.common<float>(state.packed_weights);
  const TensorView weight = weight_of(args);
  const ConvEntries& kernels = state.cpu_kernel->entries(kChecks);
  execution.workers().parallel_for(job.tap_count, [&](int64_t tap, int) {
    if (map.taps[tap].count == 0) return;
    const Size3 at = tap_position(tap, map.kernel);
    const int64_t offset = offset_of(weight, 0, at[0], at[1], at[2]) * size_of(job.dtype);
    kernels.pack_tap(job, tap,
                     {static_cast<const std::byte*>(weight.data) + offset, weight.strides[0],
                      job.in_channels > 1 ? weight.strides[4] : 1});
  });
  execution.for_each_tile([&](int64_t tile, std::byte* scratch) {
    kernels.convolve(job, along(state.tiling.tiles[tile].box, 0), scratch);
  });
}

void CheckedPairs::run(const Plan& plan, const Context& context) const {
  const auto& state = state_of<PairsPlan>(plan, kPairsChecks);
  kPairsChecks.as_planned("num_voxels", problem.num_voxels, state.problem.num_voxels);
  kPairsChecks.as_planned("kernel_size", args.kernel_size, state.problem.kernel_size);
  check_pairs_call(*this);
  const Execution execution(plan, context);

  PairsJob job{.indices = static_cast<const int32_t*>(args.indices.data),
               .row_stride = args.indices.strides[0],
               .column_stride = args.indices.strides[1],
               .taps = volume_of(args.kernel_size),
               .keys = static_cast<int32_t*>(args.indices_out.data),
               .coordinates = static_cast<int32_t*>(args.indices_pair.data)};
  for (int64_t axis = 0; axis < 3; ++axis) {
    int32_t* quotients = execution.common<int32_t>(state.tap_tables) + 2 * axis * padded(job.taps);
    int32_t* remainders = quotients + padded(job.taps);
    for (int64_t tap = 0; tap < padded(job.taps); ++tap) {
      const int64_t position = tap_position(tap, args.kernel_size)[axis];
      quotients[tap] = static_cast<int32_t>(position / args.stride[axis]);
      remainders[tap] = static_cast<int32_t>(position % args.stride[axis]);
    }
    job.quotients[axis] = quotients;
    job.remainders[axis] = remainders;
    job.stride[axis] = static_cast<uint32_t>(args.stride[axis]);
    job.padding[axis] = static_cast<uint32_t>(args.padding[axis]);
    job.out_shape[axis] = static_cast<uint32_t>(args.out_spatial_shape[axis]);
  }
  const MapEntries& kernels = state.cpu_kernel->entries(kPairsChecks);
  execution.for_each_tile([&](int64_t tile, std::byte*) {
    in_interruptible_pieces(along(state.tiling.tiles[tile].box, 0), 20 * job.taps,
                            [&](Range voxels) { kernels.write_pairs(job, voxels); });
  });
}

}  // namespace tilery::ops::sparse_conv3d

void tilery::run(const Plan& plan, const SparseConv3dArgs& args, const Context& context) {
  ops::sparse_conv3d::resolve(args).run(plan, context);
}

void tilery::sparse_conv3d(const SparseConv3dArgs& args) {
  plan_and_run(ops::sparse_conv3d::resolve(args));
}

void tilery::run(const Plan& plan, const SparseConv3dPairsArgs& args, const Context& context) {
  ops::sparse_conv3d::resolve(args).run(plan, context);
}

void tilery::sparse_conv3d_pairs(const SparseConv3dPairsArgs& args) {
  plan_and_run(ops::sparse_conv3d::resolve(args));
}
