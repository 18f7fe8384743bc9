#include "device/memory.hpp"

#include <sys/mman.h>

#include <algorithm>
#include <cstring>
#include <deque>
#include <new>

#include "report.hpp"

namespace tilery::cann {
namespace {

constexpr int64_t kPageBytes = 1 << 16;  // No system's are larger.

// A 32-bit index that has wrapped, times 8 bytes, still lands in its own slot.
int slot_shift = 37;
std::deque<Region> regions;

}  // namespace

Reservation reservation;

std::string Region::elements(int64_t begin, int64_t end) const {
  const int64_t first = begin < 0 ? -divide_up(-8 * begin, element_bits) : 8 * begin / element_bits;
  const int64_t last = end < 0 ? 8 * end / element_bits : divide_up(8 * end, element_bits);
  return concat(name, "[", first, ":", last, "]");
}

void reserve_addresses(size_t most_regions) {
  for (; slot_shift > 24; --slot_shift) {
    const size_t size = most_regions << slot_shift;
    void* begin =
        mmap(nullptr, size, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (begin == MAP_FAILED) continue;
    reservation = {reinterpret_cast<uintptr_t>(begin), size};
    return;
  }
  throw std::bad_alloc();
}

Region& add_region(Region region) {
  const int64_t half_slot = int64_t{1} << (slot_shift - 1);
  const int64_t middle =
      round_up(reservation.begin + (2 * regions.size() + 1) * half_slot, kPageBytes);
  region.start = reinterpret_cast<uint8_t*>(middle);  // NOLINT(performance-no-int-to-ptr)
  const int64_t mapped = round_up(region.bytes, kPageBytes) + 2 * kPageBytes;
  if (region.bytes < 0 || region.bytes > half_slot - 4 * kPageBytes ||
      mprotect(region.start - kPageBytes, mapped, PROT_READ | PROT_WRITE) != 0) {
    throw std::bad_alloc();
  }
  std::memset(region.start + region.bytes, kPoison, kMarginBytes);
  return regions.emplace_back(std::move(region));
}

Region* region_near(const void* address) {
  const size_t slot = (reinterpret_cast<uintptr_t>(address) - reservation.begin) >> slot_shift;
  return slot < regions.size() ? &regions[slot] : nullptr;
}

}  // namespace tilery::cann
