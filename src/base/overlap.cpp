#include "base/overlap.hpp"

#include <cstdlib>

#include "base/elements.hpp"

namespace tilery {
namespace {

// The addresses from a tensor's lowest byte to its highest. A view that has yet to be checked may
// reach anywhere, so the sums are unsigned.
Range addresses(const TensorView& tensor) {
  if (element_count(tensor.shape) == 0) return {};
  const auto first = static_cast<int64_t>(reinterpret_cast<intptr_t>(tensor.data));
  const int64_t bytes = size_of(tensor.dtype);
  Range span{first, first + bytes};
  for (int axis = 0; axis < tensor.rank(); ++axis) {
    const uint64_t steps = static_cast<uint64_t>(tensor.shape[axis]) - 1;
    int64_t& end = tensor.strides[axis] < 0 ? span.begin : span.end;
    end = static_cast<int64_t>(end + steps * tensor.strides[axis] * bytes);
  }
  return span;
}

// The distances that two views' axes can add up to. A byte lies in both if some steps up from the
// lowest byte of one, and some down from the highest of the other, cover the distance between them.
class Steps {
 public:
  // Returns false for a view that reaches further than any memory.
  bool add_axes_of(const TensorView& tensor) {
    const int64_t bytes = size_of(tensor.dtype);
    add(1, bytes - 1);
    for (int axis = 0; axis < tensor.rank(); ++axis) {
      const int64_t stride = std::abs(greater(tensor.strides[axis], -kInt64Max));
      add(saturating_product(stride, bytes), tensor.shape[axis] - 1);
    }
    return reach_ < kInt64Max / 2;
  }

  bool may_cover(int64_t distance) {
    std::ranges::sort(std::span(axes_).first(count_), std::greater(), &Axis::bytes);
    return search(0, distance, reach_);
  }

 private:
  struct Axis {
    int64_t bytes;
    int64_t most_steps;
  };

  void add(int64_t bytes, int64_t most_steps) {
    if (bytes == 0 || most_steps <= 0) return;
    reach_ = saturating_add(reach_, saturating_product(bytes, most_steps));
    int same = 0;
    while (same < count_ && axes_[same].bytes != bytes) ++same;
    if (same == count_) axes_[count_++] = {bytes, 0};
    axes_[same].most_steps = saturating_add(axes_[same].most_steps, most_steps);
  }

  // Where each axis steps over the later ones, as is usual, it leaves one or two counts to try.
  bool search(int axis, int64_t distance, int64_t reach) {  // NOLINT(misc-no-recursion)
    if (axis == count_) return distance == 0;
    const Axis own = axes_[axis];
    const int64_t later = reach - own.bytes * own.most_steps;
    const int64_t most = lesser(distance / own.bytes, own.most_steps);
    for (int64_t n = ceil_div(greater(distance - later, 0), own.bytes); n <= most; ++n) {
      if (--tries_left_ < 0 || search(axis + 1, distance - n * own.bytes, later)) return true;
    }
    return false;
  }

  std::array<Axis, 2 * Dims::kMaxRank + 1> axes_{};
  int count_ = 0;
  int64_t reach_ = 0;
  int tries_left_ = 1 << 16;
};

}  // namespace

bool elements_are_distinct(const TensorView& tensor) {
  for (int axis = 0; axis < tensor.rank(); ++axis) {
    const int64_t stride = std::abs(tensor.strides[axis]);
    int64_t reach = 0;
    for (int other = 0; other < tensor.rank(); ++other) {
      const int64_t other_stride = std::abs(tensor.strides[other]);
      if (other != axis && other_stride <= stride) {
        reach += (tensor.shape[other] - 1) * other_stride;
      }
    }
    if (tensor.shape[axis] > 1 && stride <= reach) return false;
  }
  return true;
}

bool share_memory(const TensorView& a, const TensorView& b) {
  const Range first = addresses(a);
  const Range second = addresses(b);
  if (first.intersect(second).empty()) return false;
  Steps steps;
  return !steps.add_axes_of(a) || !steps.add_axes_of(b) ||
         steps.may_cover(second.end - 1 - first.begin);
}

}  // namespace tilery
