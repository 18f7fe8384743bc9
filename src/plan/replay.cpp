#include "plan/replay.hpp"

#include <cmath>
#include <cstring>

#include "base/allow_interrupt.hpp"
#include "base/elements.hpp"
#include "base/text.hpp"
#include "plan/geometry.hpp"

namespace tilery {
namespace {

constexpr int64_t kBetweenInterrupts = 1 << 16;  // Elements.

}  // namespace

// NOLINTNEXTLINE(bugprone-random-generator-seed): a replay must be repeatable.
Replay::Replay(const Tiling& tiling, double work) : tiling_(tiling) {
  require(work <= 0x1p38, "replay: this ", tiling.op, " would take ", work,
          " multiply-adds, but the limit is 2^38; replay a smaller problem");
}

void Replay::count_bytes(int64_t bytes) {
  bytes_ = saturating_add(bytes_, bytes);
  require(bytes_ <= int64_t{1} << 32, "replay: this ", tiling_.op,
          " needs more than the limit of 4 GiB of tensors; replay a smaller problem");
}

MutableTensorView Replay::unwritten(DType dtype, const Dims& shape) {
  const int64_t bytes = saturating_product(element_count(shape), size_of(dtype));
  count_bytes(bytes);
  return {storage_.emplace_back(bytes).data(), dtype, shape};
}

MutableTensorView Replay::zeros(DType dtype, const Dims& shape) {
  const MutableTensorView tensor = unwritten(dtype, shape);
  fillers_.emplace_back(
      [=] { std::memset(tensor.data, 0, element_count(shape) * size_of(dtype)); });
  return tensor;
}

MutableTensorView Replay::integers(DType dtype, const Dims& shape, int64_t low, int64_t high) {
  const MutableTensorView tensor = unwritten(dtype, shape);
  fillers_.emplace_back([=, this] {
    std::uniform_int_distribution<int64_t> values(low, high);
    for (int64_t i = 0, count = element_count(shape); i < count; ++i) {
      if (i % kBetweenInterrupts == 0) allow_interrupt();
      write_element(tensor, i, static_cast<double>(values(random_)));
    }
  });
  return tensor;
}

MutableTensorView Replay::floats(const Dims& shape) {
  const MutableTensorView tensor = unwritten(DType::float32, shape);
  fillers_.emplace_back([=, this] {
    std::generate_n(static_cast<float*>(tensor.data), element_count(shape),
                    [&] { return static_cast<float>(random_()) * 0x1p-29F - 2; });
  });
  return tensor;
}

MutableTensorView Replay::like(const TensorView& other) {
  return unwritten(other.dtype, other.shape);
}

void Replay::fill() {
  for (const std::function<void()>& filler : fillers_) filler();
}

void Replay::poison(const MutableTensorView& tensor, const TensorView& expected) {
  const int64_t count = element_count(expected.shape);
  if (expected.dtype == DType::float32) {
    std::fill_n(static_cast<float*>(tensor.data), count, NAN);
  } else {
    const auto* bytes = static_cast<const std::byte*>(expected.data);
    std::transform(bytes, bytes + count * size_of(expected.dtype),
                   static_cast<std::byte*>(tensor.data), [](std::byte byte) { return ~byte; });
  }
}

void Replay::for_each_tile(FunctionRef<void(int64_t, const Box&)> visit) {
  const auto rank = static_cast<int>(tiling_.space.axes.size());
  const std::vector<Region>& regions = tiling_.space.regions;
  for (const Tile& tile : tiling_.tiles) {
    allow_interrupt();
    if (tile.core < 0 || tile.core >= tiling_.cores || is_empty(tile.box, rank)) continue;
    // Regions lie in order along the first axis.
    auto region = std::partition_point(regions.begin(), regions.end(), [&](const Region& r) {
      return r.box.end[0] <= tile.box.begin[0];
    });
    double inside = 0;
    for (; region != regions.end() && region->box.begin[0] < tile.box.end[0]; ++region) {
      const Box part = intersection(tile.box, region->box, rank);
      if (is_empty(part, rank)) continue;
      inside += volume(part, rank);
      visit(tile.core, part);
    }
    result_.stray_tiles += inside < volume(tile.box, rank) ? 1 : 0;
  }
}

void Replay::compare(std::string_view name, const TensorView& found, const TensorView& expected,
                     double tolerance) {
  const int64_t count = element_count(expected.shape);
  result_.elements += count;
  for (int64_t i = 0; i < count; ++i) {
    if (i % kBetweenInterrupts == 0) allow_interrupt();
    const double a = read_element(found, i);
    const double b = read_element(expected, i);
    if (a == b || std::abs(a - b) <= tolerance || result_.wrong++ > 0) continue;
    Dims place = expected.shape;
    for (int axis = 0; axis < place.size(); ++axis)
      place[axis] = i / expected.strides[axis] % expected.shape[axis];
    result_.first_wrong = concat(name, place, " is ", a, ", not ", b);
  }
}

}  // namespace tilery
