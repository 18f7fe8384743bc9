#include "bindings/python/ops/voxelize.hpp"

#include "ops/sparse_conv3d/voxelize.hpp"

namespace tilery::python {
namespace {

using ops::sparse_conv3d::MustBeFinite;
using ops::sparse_conv3d::PointAxis;

VoxelReduce read_reduce(const Call& call) {
  constexpr std::array<std::string_view, 4> kNames{"mean", "sum", "first", "none"};
  const auto* found = std::ranges::find(kNames, call.text("reduce"));
  if (found == kNames.end())
    call.refuse("reduce", call.get("reduce"), "'mean', 'sum', 'first' or 'none'");
  return static_cast<VoxelReduce>(found - kNames.begin());
}

std::vector<PointAxis> read_axes(const Call& call) {
  const int64_t count = call.integer("axes", 3);
  call.checks().in_range("the number of axes", count, 1, 4);
  std::vector<double> sizes = call.numbers("voxel_size");
  if (sizes.size() == 1) sizes.resize(count, sizes[0]);
  if (std::ssize(sizes) != count)
    call.refuse("voxel_size", call.get("voxel_size"), "one number, or (x, y, z)");
  const std::vector<double> bounds = call.numbers("bounds");
  if (std::ssize(bounds) != 2 * count)
    call.refuse("bounds", call.get("bounds"), "the lowest x, y, z and then the highest");
  std::vector<PointAxis> axes(count);
  for (int64_t i = 0; i < count; ++i) axes[i] = {sizes[i], bounds[i], bounds[count + i]};
  return axes;
}

}  // namespace

nb::tuple voxelize_points(nb::handle arguments) {
  Call call(Checks("voxelize"), arguments);
  VoxelizeArgs args{.points = call.tensor("points"), .reduce = read_reduce(call)};
  const std::vector<PointAxis> axes = read_axes(call);
  if (call.has("max_points")) args.max_points = call.integer("max_points");
  if (call.has("max_voxels")) args.max_voxels = call.integer("max_voxels");
  const MustBeFinite finite =
      call.flag("any_features") ? MustBeFinite::position : MustBeFinite::all_values;
  const auto [voxels, shape] = without_gil([&] { return voxelize(args, axes, finite); });

  const nb::handle like = call.get("points");
  const int64_t count = std::ssize(voxels.counts);
  const int64_t columns = args.points.shape[1];
  call.output_copy(like, voxels.features,
                   args.reduce == VoxelReduce::none
                       ? Dims{count, args.max_points.value_or(0), columns}
                       : Dims{count, columns});
  call.output_copy(like, voxels.indices, {count, 4});
  call.output_copy(like, voxels.counts, {count});
  call.output_copy(like, voxels.point_voxels, {args.points.shape[0]});
  return nb::make_tuple(call.results(), nb::tuple(to_python(shape)), voxels.dropped);
}

}  // namespace tilery::python
