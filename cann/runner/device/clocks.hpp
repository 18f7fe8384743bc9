// Which of a block's calls are known to have ended before which others: a vector clock for each
// unit.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>

#include "tilery_cann/device/types.hpp"

namespace tilery::cann {

constexpr int kUnits = PIPE_ALL;
constexpr const char* kUnitNames[] = {"S", "V", "MTE2", "MTE3", "M", "MTE1", "FIX", "ALL"};

// For each unit, the number of its latest call that is known to have ended.
using Clock = std::array<int64_t, kUnits>;

class Clocks {
 public:
  // Numbers a new call. S's accesses share a number until S next signals.
  int64_t issue(pipe_t unit) {
    if (unit != PIPE_S) ++calls_;
    return unit == PIPE_S ? issued_[unit] + 1 : ++issued_[unit];
  }

  // Grows with every call of another unit than S.
  int64_t calls() const { return calls_; }

  int64_t ended_for(pipe_t observer, pipe_t unit) const {
    if (observer == PIPE_S && unit == PIPE_S) return INT64_MAX;
    // What S has waited for has ended for every later call, since S hands them out.
    return std::max(known_[observer][unit], known_[PIPE_S][unit]);
  }

  // What a flag that the unit sets now will tell the one that waits for it.
  Clock signal(pipe_t unit) {
    if (unit == PIPE_S) ++issued_[unit];
    Clock clock = known_[unit];
    clock[unit] = issued_[unit];
    return clock;
  }

  void learn(pipe_t unit, const Clock& clock) {
    for (int i = 0; i < kUnits; ++i) known_[unit][i] = std::max(known_[unit][i], clock[i]);
  }

  void order(pipe_t first, pipe_t then) { learn(then, signal(first)); }

  void end_all() {
    ++issued_[PIPE_S];
    learn(PIPE_S, issued_);
  }

 private:
  int64_t calls_ = 0;
  Clock issued_{};
  std::array<Clock, kUnits> known_{};
};

}  // namespace tilery::cann
