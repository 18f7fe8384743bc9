#include "device/cache.hpp"

#include <bit>
#include <cstring>

namespace tilery::cann {
namespace {

constexpr int64_t kLineBytes = 64;
constexpr int64_t kNever = INT64_MAX;

using LineBytes = std::array<uint8_t, kLineBytes>;

// One block's writes to one line, up to a flush. Times count the block's meetings.
struct Stay {
  int64_t block;
  Site site;
  int64_t first_written;
  int64_t flushed = kNever;
  uint64_t mask = 0;
  LineBytes values{};
};

struct PendingWrite {
  const uint8_t* address = nullptr;
  int64_t size = 0;
  Stay* stay = nullptr;
};

struct CachedLine {
  LineBytes values;
  Stay* stay = nullptr;
};

std::deque<Stay> all_stays;
std::map<const uint8_t*, std::vector<Stay*>> stays_by_line;
std::map<int64_t, std::map<const uint8_t*, CachedLine>> caches;  // By block.
PendingWrite pending;

int64_t place_in_line(const void* address) {
  return reinterpret_cast<uintptr_t>(address) % kLineBytes;
}

const uint8_t* line_of_address(const void* address) {
  return static_cast<const uint8_t*>(address) - place_in_line(address);
}

CachedLine& fetch(const uint8_t* address) {
  const auto [place, is_new] = caches[running->index].try_emplace(line_of_address(address));
  if (is_new) std::memcpy(place->second.values.data(), place->first, kLineBytes);
  return place->second;
}

std::string elements_of(const uint8_t* line, uint64_t mask) {
  const Region& tensor = *region_near(line);
  const int64_t offset = line - tensor.start;
  return tensor.elements(offset + std::countr_zero(mask), offset + std::bit_width(mask));
}

void compare_stays(const uint8_t* line, const Stay& a, const Stay& b) {
  const bool is_ordered = a.flushed < b.first_written || b.flushed < a.first_written;
  if (a.block == b.block || is_ordered || (a.mask == b.mask && a.values == b.values)) return;
  for (const int64_t block : {a.block, b.block}) {
    set_reporting_block(block);
    const Topic topic{.rule = "shared line", .site = b.site, .kind = Kind::race};
    if (note_again(topic)) continue;
    note_first(topic,
               concat(line_of(b.site), ": block ", b.block, " writes ", elements_of(line, b.mask),
                      " with scalar stores, and block ", a.block, " writes ",
                      elements_of(line, a.mask), " at ", line_of(a.site),
                      ". They share a 64-byte cache line, which is written back whole, so "
                      "one can undo the other; use DataCopyPad, or give each block whole lines"));
  }
  set_reporting_block(-1);
}

}  // namespace

void settle_scalar_write() {
  if (pending.stay == nullptr) return;
  std::memcpy(&pending.stay->values[place_in_line(pending.address)], pending.address, pending.size);
  pending = {};
}

void cache_read(const Region& tensor, const uint8_t* address) {
  const CachedLine& line = fetch(address);
  const int64_t place = place_in_line(address);
  const bool is_own = line.stay != nullptr && (line.stay->mask >> place & 1) != 0;
  if (!is_own && line.values[place] != *address) {
    note(Kind::advice, here(), "a scalar read of ",
         tensor.elements(address - tensor.start, address - tensor.start + 1),
         " may be stale: it has changed since its line was cached; call DataCacheCleanAndInvalid");
  }
}

void cache_write(const uint8_t* address, int64_t size, Site site) {
  settle_scalar_write();
  const int64_t place = place_in_line(address);
  size = std::min(size, kLineBytes - place);
  Stay*& stay = fetch(address).stay;
  if (stay == nullptr) {
    stay = &all_stays.emplace_back(Stay{running->index, site, running->meetings});
    stays_by_line[line_of_address(address)].push_back(stay);
  }
  stay->mask |= ~uint64_t{0} >> (kLineBytes - size) << place;
  pending = {address, size, stay};
}

void flush_cache(const void* address) {
  settle_scalar_write();
  auto& cache = caches[running->index];
  const auto [begin, end] = address != nullptr ? cache.equal_range(line_of_address(address))
                                               : std::pair(cache.begin(), cache.end());
  for (auto line = begin; line != end; ++line) {
    if (line->second.stay != nullptr) line->second.stay->flushed = running->meetings;
  }
  cache.erase(begin, end);
}

void check_copy_against_cache(const Region& tensor, const uint8_t* begin, const uint8_t* end,
                              Site site) {
  settle_scalar_write();
  auto line = stays_by_line.lower_bound(line_of_address(begin));
  for (; line != stays_by_line.end() && line->first < end; ++line) {
    const Stay& stay = *line->second.back();
    if (stay.flushed != kNever) continue;
    note(Kind::advice, site, "this copy touches a cache line of ", tensor.name,
         " with scalar writes from ", line_of(stay.site), " that have not been flushed");
    return;
  }
}

void check_shared_lines() {
  constexpr size_t kLookBack = 64;  // A line that is flushed in a loop has very many stays.
  for (const auto& [line, stays] : stays_by_line) {
    for (size_t i = 1; i < stays.size(); ++i) {
      for (size_t j = i - std::min(i, kLookBack); j < i; ++j) {
        compare_stays(line, *stays[j], *stays[i]);
      }
    }
  }
}

}  // namespace tilery::cann
