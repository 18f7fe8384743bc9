#pragma once

#include "tilery/sparse_conv3d.hpp"

namespace tilery::ops::sparse_conv3d {

// Which of a point's values must be finite for it to be kept. spconv looks at its position alone.
enum class MustBeFinite : uint8_t { all_values, position };

struct PointAxis {
  double voxel_size = 0;
  double lowest = 0;
  double highest = 0;
};

struct GridVoxels {
  Voxels voxels;               // Their indices end with the axes, last first, after zeros.
  std::vector<int64_t> shape;  // Also last first.
};

// On one to four axes, which are the points' first columns. They take the place of those in `args`.
GridVoxels voxelize(const VoxelizeArgs& args, std::span<const PointAxis> axes, MustBeFinite finite);

}  // namespace tilery::ops::sparse_conv3d
