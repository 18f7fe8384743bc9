// Voxels as 64-bit keys that sort by (batch, d, h, w), and the sort.
#pragma once

#include "base/memory.hpp"
#include "ops/sparse_conv3d/problem.hpp"

namespace tilery::ops::sparse_conv3d {

// Each coordinate gets a field just wide enough for its range. So the grid's size costs nothing,
// and a step in space is the same addition for every key.
class KeyFormat {
 public:
  static constexpr int kMaxBits = 61;

  explicit KeyFormat(const Bounds& bounds);

  int bits() const { return bits_; }
  int64_t step(int axis) const { return int64_t{1} << shift_[axis]; }
  int64_t field(int axis, int64_t coordinate) const {
    return (coordinate - origin_[axis]) * step(axis);
  }
  int64_t key_of(const Voxel& v) const {
    return field(0, v[0]) + field(1, v[1]) + field(2, v[2]) + field(3, v[3]);
  }
  int64_t coordinate(int64_t key, int axis) const {
    return (key >> shift_[axis] & mask_[axis]) + origin_[axis];
  }

 private:
  Voxel origin_;
  Voxel shift_{};
  Voxel mask_{};
  int bits_ = 0;
};

struct Entry {
  int64_t key;
  int32_t index;
  int32_t tap;
};

// A stable radix sort of the first `count` entries, whose keys are below 2^bits.
void sort_by_key(Storage<Entry>& entries, int64_t count, int bits);

}  // namespace tilery::ops::sparse_conv3d
