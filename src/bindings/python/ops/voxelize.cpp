#include <cstring>

#include "base/elements.hpp"
#include "bindings/python/ops/voxelize.hpp"

namespace tilery::python {
namespace {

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
  const Voxels voxels = without_gil([&] { return voxelize(args); });

  const auto add = [&](const auto& values, DType dtype, const Dims& shape) {
    using T = typename std::remove_cvref_t<decltype(values)>::value_type;
    std::ranges::copy(values, static_cast<T*>(call.output(call.get("points"), dtype, shape).data));
  };
  const int64_t count = std::ssize(voxels.counts);
  const int64_t columns = args.points.shape[1];
  add(voxels.features, DType::float32,
      args.reduce == VoxelReduce::none ? Dims{count, args.max_points.value_or(0), columns}
                                       : Dims{count, columns});
  add(voxels.indices, DType::int32, {count, 4});
  add(voxels.counts, DType::int32, {count});
  add(voxels.point_voxels, DType::int32, {args.points.shape[0]});
  return nb::make_tuple(call.results(), nb::tuple(to_python(voxels.spatial_shape)), voxels.dropped);
}

}  // namespace tilery::python
