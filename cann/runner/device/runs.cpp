#include "device/runs.hpp"

namespace tilery::cann {
namespace {

int64_t checked_count(const Call& call, uint64_t count) {
  if (count > kUbRoomBytes) {
    stop(Kind::out_of_range, "the count of ", call.name(), " is ", static_cast<int64_t>(count),
         ", which no buffer in UB can hold");
  }
  return static_cast<int64_t>(count);
}

bool enables(const Mask& mask, int64_t element) {
  if (!mask.has_bits) return static_cast<uint64_t>(element) < mask.count;
  return (mask.bits[element / 64 % 2] >> element % 64 & 1) != 0;
}

}  // namespace

void set_mask(const Mask& mask) { running->mask = mask; }

void set_mask_counts(bool counts) { running->mask_counts = counts; }

std::vector<Run> runs_of(const Call& call, const Extent& extent, int64_t widest_size) {
  if (extent.repeats < 0) {
    const int64_t count = checked_count(call, extent.mask.count);
    return count > 0 ? std::vector<Run>{{.count = count}} : std::vector<Run>{};
  }
  if (extent.sets_mask) set_mask(extent.mask);
  const Mask& mask = running->mask;
  const int64_t per_repeat = kRepeatBytes / widest_size;
  const int64_t total = running->mask_counts
                            ? checked_count(call, mask.has_bits ? mask.bits[0] : mask.count)
                            : checked_count(call, extent.repeats) * per_repeat;
  const bool by_block = extent.dst.block != 1 || extent.a.block != 1 || extent.b.block != 1;
  const int64_t longest = by_block ? kBlockBytes / widest_size : per_repeat;

  std::vector<Run> runs;
  for (int64_t index = 0; index < total; ++index) {
    const int64_t element = index % per_repeat;
    if (!running->mask_counts && !enables(mask, element)) continue;
    if (element % longest != 0 && !runs.empty() && runs.back().index + runs.back().count == index) {
      ++runs.back().count;
    } else {
      runs.push_back({index / per_repeat, element, 1, index});
    }
  }
  return runs;
}

}  // namespace tilery::cann
