#pragma once

#include "tilery/sparse_conv3d.hpp"

namespace tilery::ops::sparse_conv3d {

// Which of a point's values must be finite for it to be kept. spconv looks at its position alone.
enum class MustBeFinite : uint8_t { all_values, position };

Voxels voxelize(const VoxelizeArgs& args, MustBeFinite finite);

}  // namespace tilery::ops::sparse_conv3d
