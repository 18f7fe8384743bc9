#include "ops/sparse_conv3d/problem.hpp"

#include "ops/sparse_conv3d/map.hpp"
#include "plan/geometry.hpp"

namespace tilery::ops::sparse_conv3d {
namespace {

constexpr int64_t kInt32Count = kInt32Max + 1;

void check_sizes(const Checks& checks, std::string_view name, const Size3& sizes, int64_t least) {
  for (const int64_t size : sizes) {
    checks.require(size >= least && size <= kInt32Max, name, " is ", sizes,
                   ", but each must be at least ", least, " and below 2^31");
  }
}

void check_kernel(const Checks& checks, const Size3& kernel) {
  check_sizes(checks, "kernel_size", kernel, 1);
  checks.require(volume_of(kernel) <= kMaxTaps, "kernel_size is ", kernel,
                 ", but a kernel may have at most ", kMaxTaps, " taps");
}

void check_indices(const Checks& checks, const TensorView& indices) {
  checks.rank("indices", indices, 2, "[N, 4]");
  checks.exactly("indices", indices, DType::int32, {indices.shape[0], 4});
  checks.in_range("the number of voxels", indices.shape[0], 0, kInt32Max);
}

}  // namespace

Bounds check_voxels(const Checks& checks, const TensorView& indices, const Voxel& limit) {
  check_indices(checks, indices);
  if (indices.shape[0] == 0) return {};
  Bounds bounds{voxel_at(indices, 0), voxel_at(indices, 0)};
  for (int64_t row = 0; row < indices.shape[0]; ++row) {
    const Voxel voxel = voxel_at(indices, row);
    for (int axis = 0; axis < 4; ++axis) {
      if (voxel[axis] < 0 || voxel[axis] >= limit[axis]) {
        constexpr std::array kNames{"batch", "d", "h", "w"};
        checks.fail("indices[", row, "] is ", voxel_at(indices, row), ", but ", kNames[axis],
                    " must be 0 to ", limit[axis] - 1);
      }
      bounds.lowest[axis] = lesser(bounds.lowest[axis], voxel[axis]);
      bounds.highest[axis] = greater(bounds.highest[axis], voxel[axis]);
    }
  }
  return bounds;
}

Size3 out_shape_of(const SparseGeometry& geometry) {
  check_sizes(kMapChecks, "spatial_shape", geometry.spatial_shape, 1);
  check_kernel(kMapChecks, geometry.kernel_size);
  check_sizes(kMapChecks, "stride", geometry.stride, 1);
  check_sizes(kMapChecks, "padding", geometry.padding, 0);
  check_sizes(kMapChecks, "dilation", geometry.dilation, 1);
  if (geometry.submanifold) {
    kMapChecks.require(volume_of(geometry.stride) == 1, "stride is ", geometry.stride,
                       ", but a submanifold map needs stride 1");
    kMapChecks.require(volume_of(geometry.kernel_size) % 2 == 1, "kernel_size is ",
                       geometry.kernel_size,
                       ", but a submanifold kernel needs odd sizes to have a centre");
    return geometry.spatial_shape;
  }
  Size3 shape{};
  for (int axis = 0; axis < 3; ++axis) {
    const int64_t padded = geometry.spatial_shape[axis] + 2 * geometry.padding[axis];
    const int64_t span = geometry.dilation[axis] * (geometry.kernel_size[axis] - 1) + 1;
    kMapChecks.require(span <= padded, "the kernel spans ", span, " voxels on axis ", axis,
                       ", but the padded grid has only ", padded);
    shape[axis] = (padded - span) / geometry.stride[axis] + 1;
  }
  check_sizes(kMapChecks, "the output's shape", shape, 1);
  return shape;
}

void validate(const SparseConv3dProblem& problem) {
  kChecks.in_range("in_channels", problem.in_channels, 0, kMaxChannels);
  kChecks.in_range("out_channels", problem.out_channels, 0, kMaxChannels);
  kChecks.float_dtype("dtype", problem.dtype);
}

void check_output(const SparseConv3dArgs& args) {
  kChecks.exactly("out", args.out, args.features.dtype,
                  {args.map.data().outputs, args.weight.shape[0]});
  kChecks.dense("out", args.out, 1);
  kChecks.writable("out", args.out, {args.features, args.weight, args.bias});
}

Space conv_space(int64_t outputs) { return dense_space({{"output"}}, {outputs}); }

void validate(const SparseConv3dPairsProblem& problem) {
  kPairsChecks.in_range("num_voxels", problem.num_voxels, 0, kInt32Count);
  check_kernel(kPairsChecks, problem.kernel_size);
}

void check_pairs_call(const SparseConv3dPairsArgs& args) {
  const int64_t slots = problem_of(args).num_voxels * volume_of(args.kernel_size);
  check_sizes(kPairsChecks, "stride", args.stride, 1);
  check_sizes(kPairsChecks, "padding", args.padding, 0);
  check_sizes(kPairsChecks, "out_spatial_shape", args.out_spatial_shape, 1);
  kPairsChecks.in_range("the batch size", args.batch_size, 1, kInt32Count);
  kPairsChecks.require(
      saturating_product(args.batch_size, volume_of(args.out_spatial_shape)) <= kInt32Count,
      "the output grid is ", args.batch_size, " x ", args.out_spatial_shape,
      ", but int32 keys number at most 2^31 cells; sparse_map has no such limit");
  check_voxels(kPairsChecks, args.indices,
               {args.batch_size, kInt32Count, kInt32Count, kInt32Count});
  kPairsChecks.exactly("indices_out", args.indices_out, DType::int32, {slots});
  kPairsChecks.exactly("indices_pair", args.indices_pair, DType::int32, {slots, 4});
  kPairsChecks.dense("indices_out", args.indices_out);
  kPairsChecks.dense("indices_pair", args.indices_pair);
  kPairsChecks.writable("indices_out", args.indices_out, {args.indices});
  kPairsChecks.writable("indices_pair", args.indices_pair, {args.indices, args.indices_out});
}

Space space_of(const SparseConv3dPairsProblem& problem) {
  return dense_space({{"voxel"}, {"tap"}}, {problem.num_voxels, volume_of(problem.kernel_size)});
}

}  // namespace tilery::ops::sparse_conv3d

namespace tilery {

using namespace ops::sparse_conv3d;

SparseConv3dProblem problem_of(const SparseConv3dArgs& args) {
  const detail::MapData& map = args.map.data();
  const TensorView& features = args.features;
  kChecks.rank("features", features, 2, "[voxels, in_channels]");
  kChecks.float_dtype("features", features.dtype);
  kChecks.require(features.shape[0] == map.inputs, "features has ", features.shape[0],
                  " rows, but the map was built for ", map.inputs, " voxels");
  kChecks.dense("features", features, 1);
  kChecks.rank("weight", args.weight, 5, "[out_channels, kD, kH, kW, in_channels]");
  const int64_t out_channels = args.weight.shape[0];
  kChecks.exactly("weight", args.weight, features.dtype,
                  {out_channels, map.kernel[0], map.kernel[1], map.kernel[2], features.shape[1]});
  kChecks.dense("weight", args.weight, 4);
  if (args.bias) {
    kChecks.exactly("bias", *args.bias, features.dtype, {out_channels});
    kChecks.dense("bias", *args.bias);
  }
  return {args.map, features.shape[1], out_channels, features.dtype};
}

SparseConv3dPairsProblem problem_of(const SparseConv3dPairsArgs& args) {
  check_indices(kPairsChecks, args.indices);
  const SparseConv3dPairsProblem problem{args.indices.shape[0], args.kernel_size};
  validate(problem);
  return problem;
}

}  // namespace tilery
