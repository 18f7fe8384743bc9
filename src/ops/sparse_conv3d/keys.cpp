#include "ops/sparse_conv3d/keys.hpp"

#include <bit>

namespace tilery::ops::sparse_conv3d {

KeyFormat::KeyFormat(const Checks& checks, const Bounds& bounds) {
  for (int axis = 3; axis >= 0; --axis) {
    const auto span = static_cast<uint64_t>(bounds.highest[axis] - bounds.lowest[axis]);
    const auto width = static_cast<int>(std::bit_width(span));
    fields_[axis] = {bounds.lowest[axis], bits_, (int64_t{1} << width) - 1};
    bits_ += width;
  }
  checks.require(bits_ <= kMaxBits, "the voxels and their neighbours reach from ", bounds.lowest,
                 " to ", bounds.highest, ", which takes ", bits_, " bits to number; the limit is ",
                 kMaxBits);
}

}  // namespace tilery::ops::sparse_conv3d
