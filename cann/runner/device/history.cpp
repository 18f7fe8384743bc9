#include "device/history.hpp"

namespace tilery::cann {

void History::add(const Access& access) {
  latest_ = access.number;
  auto next = by_end_.upper_bound(access.begin);
  while (next != by_end_.end() && next->second.begin < access.end) {
    Access& old = next->second;
    if (old.begin < access.begin) {
      Access head = old;
      head.end = access.begin;
      by_end_.emplace_hint(next, head.end, head);
    }
    if (old.end > access.end) {
      old.begin = access.end;
      break;
    }
    next = by_end_.erase(next);
  }

  // One entry holds a call's adjacent runs, and a loop of scalar accesses.
  Access joined = access;
  if (next != by_end_.begin()) {
    const Access& before = std::prev(next)->second;
    if (before.end == access.begin && before.number == access.number &&
        before.site == access.site && before.own_end == access.own_end &&
        before.changes == access.changes) {
      joined.begin = before.begin;
      by_end_.erase(std::prev(next));
    }
  }
  by_end_.emplace_hint(next, joined.end, joined);
}

}  // namespace tilery::cann
