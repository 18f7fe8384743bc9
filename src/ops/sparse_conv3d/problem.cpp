#include "ops/sparse_conv3d/problem.hpp"

#include <cstring>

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

[[noreturn]] void refuse_first_outside(const Checks& checks, const TensorView& indices,
                                       const Voxel& limit) {
  for (int64_t row = 0; row < indices.shape[0]; ++row) {
    const Voxel at = voxel_at(indices, row);
    for (int axis = 0; axis < 4; ++axis) {
      if (at[axis] >= 0 && at[axis] < limit[axis]) continue;
      constexpr std::array kNames{"batch", "d", "h", "w"};
      checks.fail("indices[", row, "] is ",
                  indices.shape[1] == 3 ? Dims{at[0], at[2], at[3]} : Dims(at), ", but ",
                  kNames[axis], " must be 0 to ", limit[axis] - 1);
    }
  }
  checks.fail("indices changed while they were being read");
}

void check_voxel_rows(const Checks& checks, std::string_view name, const TensorView& rows,
                      int64_t voxels, const SparseMap& map) {
  checks.float_dtype(name, rows.dtype);
  checks.require(rows.shape[0] == voxels, name, " has ", rows.shape[0],
                 " rows, but the map was built for ", voxels, " voxels");
  checks.dense(name, rows, 1);
  checks.same_device(name, rows.device, "the map", map.device());
}

}  // namespace

void check_indices(const Checks& checks, const TensorView& indices, int64_t columns) {
  checks.rank("indices", indices, 2, "[N, 4]");
  checks.exactly("indices", indices, DType::int32, {indices.shape[0], columns});
  checks.in_range("the number of voxels", indices.shape[0], 0, kInt32Max);
}

Bounds check_voxels(const Checks& checks, const TensorView& indices, const Voxel& limit,
                    int32_t* copy) {
  using Row [[gnu::vector_size(16)]] = int32_t;
  const int64_t count = indices.shape[0];
  if (count == 0) return {};
  const bool whole_rows = indices.shape[1] == 4 && indices.strides[1] == 1;
  const auto* first = static_cast<const int32_t*>(indices.data);
  const int64_t stride = indices.strides[0];
  Row lowest = Row{} + static_cast<int32_t>(kInt32Max);
  Row highest{};
  for (int64_t row = 0; row < count; ++row) {
    Row voxel{};
    if (whole_rows) {
      std::memcpy(&voxel, first + row * stride, sizeof voxel);
    } else {
      const auto [b, d, h, w] = voxel_at(indices, row);
      voxel = Row{static_cast<int32_t>(b), static_cast<int32_t>(d), static_cast<int32_t>(h),
                  static_cast<int32_t>(w)};
    }
    lowest = voxel < lowest ? voxel : lowest;
    highest = voxel > highest ? voxel : highest;
    if (copy != nullptr) std::memcpy(copy + 4 * row, &voxel, sizeof voxel);
  }
  const Bounds bounds{{lowest[0], lowest[1], lowest[2], lowest[3]},
                      {highest[0], highest[1], highest[2], highest[3]}};
  for (int axis = 0; axis < 4; ++axis) {
    if (bounds.lowest[axis] < 0 || bounds.highest[axis] >= limit[axis])
      refuse_first_outside(checks, indices, limit);
  }
  return bounds;
}

void check_features(const Checks& checks, const TensorView& features, const SparseMap& map) {
  checks.rank("features", features, 2, "[voxels, in_channels]");
  check_voxel_rows(checks, "features", features, map.data().in->count, map);
}

void check_grad_out(const Checks& checks, const TensorView& grad_out, const SparseMap& map) {
  checks.rank("grad_out", grad_out, 2, "[outputs, out_channels]");
  check_voxel_rows(checks, "grad_out", grad_out, map.data().out->count, map);
}

Dims weight_shape(const SparseConv3dProblem& problem, bool with_depth) {
  const auto [depth, height, width] = problem.map.data().kernel;
  return with_depth ? Dims{problem.out_channels, depth, height, width, problem.in_channels}
                    : Dims{problem.out_channels, height, width, problem.in_channels};
}

void check_weight(const Checks& checks, std::string_view name, const TensorView& weight,
                  const SparseConv3dProblem& problem) {
  const bool with_depth = !problem.map.data().flat || weight.rank() == 5;
  checks.exactly(name, weight, problem.dtype, weight_shape(problem, with_depth));
}

TensorView weight_of(const SparseConv3dArgs& args) {
  const TensorView& weight = args.weight;
  if (weight.rank() != 4 || !args.map.data().flat) return weight;
  const auto with_depth = [](const Dims& dims, int64_t depth) {
    return Dims{dims[0], depth, dims[1], dims[2], dims[3]};
  };
  return {weight.data, weight.dtype, with_depth(weight.shape, 1), with_depth(weight.strides, 0)};
}

Size3 out_shape_of(const SparseGeometry& geometry) {
  check_sizes(kMapChecks, "spatial_shape", geometry.spatial_shape, 1);
  check_kernel(kMapChecks, geometry.kernel_size);
  check_sizes(kMapChecks, "stride", geometry.stride, 1);
  check_sizes(kMapChecks, "padding", geometry.padding, 0);
  check_sizes(kMapChecks, "dilation", geometry.dilation, 1);
  kMapChecks.require(geometry.transposed || geometry.output_padding == Size3{},
                     "output_padding is only for a transposed map");
  if (geometry.submanifold) {
    kMapChecks.require(!geometry.transposed, "a map cannot be both submanifold and transposed");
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
    if (geometry.transposed) {
      kMapChecks.in_range("output_padding", geometry.output_padding[axis], -kInt32Max, kInt32Max);
      shape[axis] = (geometry.spatial_shape[axis] - 1) * geometry.stride[axis] + span -
                    2 * geometry.padding[axis] + geometry.output_padding[axis];
      continue;
    }
    kMapChecks.require(span <= padded, "the kernel spans ", span, " voxels on axis ", axis,
                       ", but the padded grid has only ", padded);
    shape[axis] = (padded - span) / geometry.stride[axis] + 1;
  }
  check_sizes(kMapChecks, "the output's shape", shape, 1);
  return shape;
}

void validate(const Checks& checks, const SparseConv3dProblem& problem) {
  checks.in_range("in_channels", problem.in_channels, 0, kMaxChannels);
  checks.in_range("out_channels", problem.out_channels, 0, kMaxChannels);
  checks.float_dtype("dtype", problem.dtype);
}

void check_output(const SparseConv3dArgs& args) {
  kChecks.exactly("out", args.out, args.features.dtype,
                  {args.map.data().out->count, args.weight.shape[0]});
  kChecks.dense("out", args.out, 1);
  kChecks.writable("out", args.out, {args.features, args.weight, args.bias});
}

Space conv_space(int64_t outputs) { return dense_space({{"output"}}, {outputs}); }

void validate(const SparseConv3dPairsProblem& problem) {
  kPairsChecks.in_range("num_voxels", problem.num_voxels, 0, kInt32Count);
  check_kernel(kPairsChecks, problem.kernel_size);
}

void check_pairs_call(const CheckedPairs& call) {
  const SparseConv3dPairsArgs& args = call.args;
  const int64_t slots = call.problem.num_voxels * volume_of(args.kernel_size);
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

CheckedConv resolve(const SparseConv3dArgs& args) {
  const detail::MapData& map = args.map.data();
  const TensorView& features = args.features;
  check_features(kChecks, features, args.map);
  const TensorView& weight = args.weight;
  kChecks.rank(
      "weight", weight, map.flat && weight.rank() != 5 ? 4 : 5,
      map.flat ? "[out_channels, kH, kW, in_channels]" : "[out_channels, kD, kH, kW, in_channels]");
  CheckedConv call{args, {args.map, features.shape[1], weight.shape[0], features.dtype}};
  check_weight(kChecks, "weight", weight, call.problem);
  if (weight.strides[0] != 1) kChecks.dense("weight", weight, weight.rank() - 1);
  if (args.bias) {
    kChecks.exactly("bias", *args.bias, features.dtype, {weight.shape[0]});
    kChecks.dense("bias", *args.bias);
  }
  validate(kChecks, call.problem);
  return call;
}

CheckedPairs resolve(const SparseConv3dPairsArgs& args) {
  check_indices(kPairsChecks, args.indices);
  const SparseConv3dPairsProblem problem{args.indices.shape[0], args.kernel_size};
  validate(problem);
  return {args, problem};
}

}  // namespace tilery::ops::sparse_conv3d

tilery::SparseConv3dProblem tilery::problem_of(const SparseConv3dArgs& args) {
  return ops::sparse_conv3d::resolve(args).problem;
}

tilery::SparseConv3dPairsProblem tilery::problem_of(const SparseConv3dPairsArgs& args) {
  return ops::sparse_conv3d::resolve(args).problem;
}
