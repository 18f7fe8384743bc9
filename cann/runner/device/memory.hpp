// Every address that a kernel may touch. Regions lie far apart in one reservation, so that even a
// wild address says which tensor, or whose UB, it was meant for.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace tilery::cann {

constexpr int64_t kBlockBytes = 32;
constexpr int64_t kRepeatBytes = 256;

// What memory holds before it is written: NaN as any float, and -1 as an integer.
constexpr uint8_t kPoison = 0xFF;

constexpr int64_t divide_up(int64_t x, int64_t by) { return (x + by - 1) / by; }
constexpr int64_t round_up(int64_t x, int64_t to) { return divide_up(x, to) * to; }

enum class Role : uint8_t { input, output, workspace, table, ub };

struct Region {
  std::string name;
  Role role = Role::table;
  int64_t bytes = 0;
  int64_t element_bits = 8;
  uint8_t* start = nullptr;
  std::vector<uint8_t> written{};  // For an output, a flag for each byte.
  bool is_changed = false;
  bool is_combined = false;  // Atomically.

  bool holds(const void* address, int64_t size) const {
    return address >= start && address <= start + bytes - size;
  }

  // Such as "y[64:80]", for a range of bytes.
  std::string elements(int64_t begin, int64_t end) const;
};

// Each region has this much real memory on both sides.
constexpr int64_t kMarginBytes = 8192;

void reserve_addresses(size_t most_regions);
Region& add_region(Region region);

struct Reservation {
  uintptr_t begin = 0;
  uintptr_t size = 0;

  bool holds(const void* address) const {
    return reinterpret_cast<uintptr_t>(address) - begin < size;
  }
};

// Every load and store of the kernel is held against this, so it is no function.
extern Reservation reservation;

// The region nearest to an address, or null.
Region* region_near(const void* address);

}  // namespace tilery::cann
