// Voxels as 64-bit keys that sort by (batch, d, h, w).
#pragma once

#include "ops/sparse_conv3d/problem.hpp"

namespace tilery::ops::sparse_conv3d {

// Each coordinate gets a field just wide enough for its range. So the grid's size costs nothing,
// and a move in space is the same addition for every key.
class KeyFormat {
 public:
  static constexpr int kMaxBits = 61;

  KeyFormat(const Checks& checks, const Bounds& bounds);

  int bits() const { return bits_; }
  KeyField field(int axis) const { return fields_[axis]; }
  int64_t stride(int axis) const { return int64_t{1} << fields_[axis].shift; }
  int64_t part(int axis, int64_t coordinate) const {
    return (coordinate - fields_[axis].origin) << fields_[axis].shift;
  }
  int64_t key_of(const Voxel& v) const {
    return part(0, v[0]) + part(1, v[1]) + part(2, v[2]) + part(3, v[3]);
  }
  int32_t coordinate(int64_t key, int axis) const {
    const KeyField& at = fields_[axis];
    return static_cast<int32_t>((key >> at.shift & at.mask) + at.origin);
  }

 private:
  std::array<KeyField, 4> fields_;
  int bits_ = 0;
};

}  // namespace tilery::ops::sparse_conv3d
