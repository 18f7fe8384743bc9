// Points into voxels, by the same sort as the maps use.
#include "ops/sparse_conv3d/voxelize.hpp"

#include <cmath>

#include "base/elements.hpp"
#include "ops/sparse_conv3d/keys.hpp"
#include "ops/sparse_conv3d/sort.hpp"

namespace tilery {
namespace {

using namespace ops::sparse_conv3d;

constexpr Checks kVoxelizeChecks("voxelize");
constexpr int32_t kDropped = -1;

// The arithmetic is in the points' own type, as spconv's is, so both put a point in the same cell.
template <class T>
class Voxelizer {
 public:
  Voxelizer(const VoxelizeArgs& args, std::span<const PointAxis> axes, MustBeFinite finite)
      : args_(args),
        axes_(std::ssize(axes)),
        finite_columns_(finite == MustBeFinite::position ? axes_ : args.points.shape[1]) {
    for (int64_t axis = 0; axis < axes_; ++axis) {
      const PointAxis& given = axes[axis];
      lowest_[axis] = static_cast<T>(given.lowest);
      size_[axis] = static_cast<T>(given.voxel_size);
      const double cells =
          std::round((static_cast<T>(given.highest) - lowest_[axis]) / size_[axis]);
      kVoxelizeChecks.require(size_[axis] > 0 && cells >= 1 && cells <= kInt32Max,
                              "voxels of size ", given.voxel_size, " from ", given.lowest, " to ",
                              given.highest, " along ", std::string_view("xyzt").substr(axis, 1),
                              " must be positive in size, and number 1 to 2^31 - 1");
      shape_[3 - axis] = static_cast<int64_t>(cells);
    }
    result_.spatial_shape = {shape_[1], shape_[2], shape_[3]};
  }

  GridVoxels run() {
    number_voxels();
    if (args_.reduce == VoxelReduce::none) {
      list_points();
    } else {
      reduce_points();
    }
    return {std::move(result_), {shape_.end() - axes_, shape_.end()}};
  }

 private:
  T value(int64_t point, int64_t column) const {
    return static_cast<const T*>(args_.points.data)[offset_of(args_.points, point, column)];
  }

  std::optional<Voxel> cell_of(int64_t point) const {
    for (int64_t column = 0; column < finite_columns_; ++column) {
      if (!std::isfinite(value(point, column))) return std::nullopt;
    }
    Voxel cell{};
    for (int64_t axis = 0; axis < axes_; ++axis) {
      const double at = (value(point, axis) - lowest_[axis]) / size_[axis];
      if (at < 0 || at >= static_cast<double>(shape_[3 - axis])) return std::nullopt;
      cell[3 - axis] = static_cast<int64_t>(at);
    }
    return cell;
  }

  // Voxels are numbered as the points first meet them.
  void number_voxels() {
    const KeyFormat format(kVoxelizeChecks,
                           {{}, {shape_[0] - 1, shape_[1] - 1, shape_[2] - 1, shape_[3] - 1}});
    const int64_t outside = int64_t{1} << format.bits();
    const KeySort sort(points_, format.bits() + 1);
    ThreadWorkspace workspace;
    auto [keys, scratch] = workspace.carve<int64_t, std::byte>({points_, sort.scratch_bytes()});
    for (int64_t point = 0; point < points_; ++point) {
      const std::optional<Voxel> cell = cell_of(point);
      keys[point] = cell ? format.key_of(*cell) : outside;
    }

    // At first, each point's entry is the first point of its voxel.
    std::vector<int32_t>& voxels = result_.point_voxels;
    voxels.resize(points_);
    sort.run(keys, points_, scratch,
             [&, last = int64_t{-1}, first = kDropped](int64_t key, int64_t point) mutable {
               if (key != last) first = key == outside ? kDropped : static_cast<int32_t>(point);
               last = key;
               voxels[point] = first;
             });
    for (int64_t point = 0; point < points_; ++point) {
      int32_t& voxel = voxels[point];
      if (voxel != point) {
        voxel = voxel == kDropped ? kDropped : voxels[voxel];
      } else if (std::ssize(result_.counts) == args_.max_voxels) {
        voxel = kDropped;
      } else {
        voxel = static_cast<int32_t>(result_.counts.size());
        result_.counts.push_back(0);
        for (const int axis : {0, 1, 2, 3})
          result_.indices.push_back(format.coordinate(keys[point], axis));
      }
      result_.dropped += voxel == kDropped ? 1 : 0;
    }
  }

  // Calls visit(point, voxel, how many points the voxel had before), for the points that count.
  template <class Visit>
  void for_each_kept(const Visit& visit) {
    for (int64_t point = 0; point < points_; ++point) {
      const int64_t voxel = result_.point_voxels[point];
      if (voxel != kDropped && result_.counts[voxel] != args_.max_points)
        visit(point, voxel, result_.counts[voxel]++);
    }
  }

  void list_points() {
    const int64_t room = args_.max_points.value_or(0);
    const int64_t size = saturating_product(std::ssize(result_.counts), room, columns_);
    kVoxelizeChecks.in_range("voxels * max_points * columns", size, 0, kInt32Max);
    result_.features.resize(size);
    for_each_kept([&](int64_t point, int64_t voxel, int64_t slot) {
      float* to = result_.features.data() + (voxel * room + slot) * columns_;
      for (int64_t column = 0; column < columns_; ++column)
        to[column] = static_cast<float>(value(point, column));
    });
  }

  void reduce_points() {
    std::vector<double> sums(result_.counts.size() * columns_);
    for_each_kept([&](int64_t point, int64_t voxel, int64_t slot) {
      if (slot > 0 && args_.reduce == VoxelReduce::first) return;
      for (int64_t column = 0; column < columns_; ++column)
        sums[voxel * columns_ + column] += value(point, column);
    });
    result_.features.reserve(sums.size());
    const double* next = sums.data();
    for (const int32_t count : result_.counts) {
      const double divisor = args_.reduce == VoxelReduce::mean ? count : 1;
      for (int64_t column = 0; column < columns_; ++column)
        result_.features.push_back(static_cast<float>(*next++ / divisor));
    }
  }

  const VoxelizeArgs& args_;
  const int64_t axes_;
  const int64_t finite_columns_;
  const int64_t points_ = args_.points.shape[0];
  const int64_t columns_ = args_.points.shape[1];
  std::array<T, 4> lowest_{};
  std::array<T, 4> size_{};
  Voxel shape_{1, 1, 1, 1};
  Voxels result_;
};

}  // namespace

GridVoxels ops::sparse_conv3d::voxelize(const VoxelizeArgs& args, std::span<const PointAxis> axes,
                                        MustBeFinite finite) {
  const Checks& checks = kVoxelizeChecks;
  const TensorView& points = args.points;
  checks.rank("points", points, 2, "[N, 3 or more]");
  checks.in_range("the number of axes", std::ssize(axes), 1, 4);
  checks.require(points.shape[1] >= std::ssize(axes), "points has shape ", points.shape,
                 ", but must be [N, ", axes.size(), " or more]");
  checks.dtype("points", points.dtype, {DType::float32, DType::float64});
  checks.in_range("the number of points", points.shape[0], 0, kInt32Max);
  checks.in_range("the number of columns", points.shape[1], 1, kMaxChannels);
  checks.in_range("reduce", static_cast<int64_t>(args.reduce), 0, 3);
  checks.in_range("max_points", args.max_points.value_or(1), 1, kInt32Max);
  checks.in_range("max_voxels", args.max_voxels.value_or(1), 1, kInt64Max);
  checks.require(args.reduce != VoxelReduce::none || args.max_points,
                 "reduce is 'none', which needs max_points");
  return points.dtype == DType::float32 ? Voxelizer<float>(args, axes, finite).run()
                                        : Voxelizer<double>(args, axes, finite).run();
}

Voxels voxelize(const VoxelizeArgs& args) {
  std::array<PointAxis, 3> axes;
  for (const int axis : {0, 1, 2})
    axes[axis] = {args.voxel_size[axis], args.lowest[axis], args.highest[axis]};
  return ops::sparse_conv3d::voxelize(args, axes, MustBeFinite::all_values).voxels;
}

}  // namespace tilery
