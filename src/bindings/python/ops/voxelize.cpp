#include "bindings/python/ops/voxelize.hpp"

#include "ops/sparse_conv3d/voxelize.hpp"

namespace tilery::python {
namespace {

using ops::sparse_conv3d::MustBeFinite;

VoxelReduce read_reduce(const Call& call) {
  constexpr std::array<std::string_view, 4> kNames{"mean", "sum", "first", "none"};
  const auto* found = std::ranges::find(kNames, call.text("reduce"));
  if (found == kNames.end())
    call.refuse("reduce", call.get("reduce"), "'mean', 'sum', 'first' or 'none'");
  return static_cast<VoxelReduce>(found - kNames.begin());
}

std::vector<double> read_numbers(const Call& call, const char* name, size_t count,
                                 std::string_view form) {
  std::vector<double> numbers = call.numbers(name);
  if (count == 3 && numbers.size() == 1) numbers.resize(3, numbers[0]);
  if (numbers.size() != count) call.refuse(name, call.get(name), form);
  return numbers;
}

}  // namespace

nb::tuple voxelize_points(nb::handle arguments) {
  Call call(Checks("voxelize"), arguments);
  VoxelizeArgs args{.points = call.tensor("points"), .reduce = read_reduce(call)};
  const std::vector<double> size = read_numbers(call, "voxel_size", 3, "one number, or (x, y, z)");
  const std::vector<double> bounds =
      read_numbers(call, "bounds", 6, "the lowest x, y, z and then the highest");
  std::copy_n(size.begin(), 3, args.voxel_size.begin());
  std::copy_n(bounds.begin(), 3, args.lowest.begin());
  std::copy_n(bounds.begin() + 3, 3, args.highest.begin());
  if (call.has("max_points")) args.max_points = call.integer("max_points");
  if (call.has("max_voxels")) args.max_voxels = call.integer("max_voxels");
  const MustBeFinite finite =
      call.flag("any_features") ? MustBeFinite::position : MustBeFinite::all_values;
  const Voxels voxels = without_gil([&] { return voxelize(args, finite); });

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
  return nb::make_tuple(call.results(), nb::tuple(to_python(voxels.spatial_shape)), voxels.dropped);
}

}  // namespace tilery::python
