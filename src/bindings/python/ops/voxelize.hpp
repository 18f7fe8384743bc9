#pragma once

#include "bindings/python/call.hpp"

namespace tilery::python {

// ((features, indices, counts, point_voxels), spatial_shape, dropped)
nb::tuple voxelize_points(nb::handle arguments);

}  // namespace tilery::python
