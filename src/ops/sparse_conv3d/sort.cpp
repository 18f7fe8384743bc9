#include "ops/sparse_conv3d/sort.hpp"

#include <bit>
#include <numeric>
#include <vector>

namespace tilery::ops::sparse_conv3d {

KeyFormat::KeyFormat(const Bounds& bounds) : origin_(bounds.lowest) {
  for (int axis = 3; axis >= 0; --axis) {
    const auto span = static_cast<uint64_t>(bounds.highest[axis] - bounds.lowest[axis]);
    const auto width = static_cast<int>(std::bit_width(span));
    shift_[axis] = bits_;
    mask_[axis] = (int64_t{1} << width) - 1;
    bits_ += width;
  }
  kMapChecks.require(bits_ <= kMaxBits, "the voxels and their neighbours reach from ",
                     bounds.lowest, " to ", bounds.highest, ", which takes ", bits_,
                     " bits to number; the limit is ", kMaxBits);
}

void sort_by_key(Storage<Entry>& entries, int64_t count, int bits) {
  const auto by_key = [](const Entry& a, const Entry& b) { return a.key < b.key; };
  if (std::is_sorted(entries.data(), entries.data() + count, by_key)) return;

  // A pass writes to as many places at once as a digit has values; more would thrash the caches.
  const int64_t widest = clamp(std::bit_width(static_cast<uint64_t>(count)), 4, 11);
  const int64_t passes = ceil_div(bits, widest);
  const int64_t width = ceil_div(bits, passes);
  const int64_t mask = (int64_t{1} << width) - 1;
  std::vector<int64_t> places(passes << width);
  for (int64_t i = 0; i < count; ++i) {
    for (int64_t pass = 0; pass < passes; ++pass) {
      ++places[(pass << width) + (entries[i].key >> pass * width & mask)];
    }
  }
  Storage<Entry> spare(count);
  for (int64_t pass = 0; pass < passes; ++pass) {
    int64_t* next = places.data() + (pass << width);
    std::exclusive_scan(next, next + mask + 1, next, int64_t{0});
    for (int64_t i = 0; i < count; ++i)
      spare[next[entries[i].key >> pass * width & mask]++] = entries[i];
    std::swap(entries, spare);
  }
}

}  // namespace tilery::ops::sparse_conv3d
