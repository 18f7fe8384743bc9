// For each byte, the latest access of one kind by one unit. If that has ended, so have all before
// it.
#pragma once

#include <cstdint>
#include <map>

#include "sites.hpp"

namespace tilery::cann {

struct Access {
  const uint8_t* begin = nullptr;
  const uint8_t* end = nullptr;
  const uint8_t* own_end = nullptr;  // Of the operand's own buffer, or tensor.
  int64_t number = 0;
  const char* call = nullptr;
  Site site{};
  bool is_atomic = false;
  bool changes = true;  // For a write to main memory. UB knows this of each byte.
};

class History {
 public:
  void add(const Access& access);

  // Visits each access with a number above `ended` that shares bytes with the range.
  template <class Visit>
  void each_running(const uint8_t* begin, const uint8_t* end, int64_t ended, Visit visit) const {
    if (latest_ <= ended) return;
    for (auto i = by_end_.upper_bound(begin); i != by_end_.end() && i->second.begin < end; ++i) {
      if (i->second.number > ended) visit(i->second);
    }
  }

 private:
  int64_t latest_ = 0;
  std::map<const uint8_t*, Access> by_end_;  // No two overlap.
};

}  // namespace tilery::cann
