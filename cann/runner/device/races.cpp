#include "device/races.hpp"

#include <cstring>

#include "device/events.hpp"
#include "device/ub.hpp"

namespace tilery::cann {
namespace {

constexpr pipe_t kTrackedUnits[] = {PIPE_S, PIPE_V, PIPE_MTE2, PIPE_MTE3};

struct Race {
  const Attempt& later;
  const Access& earlier;
  pipe_t earlier_unit;
  bool earlier_writes;

  const uint8_t* begin() const { return std::max(later.access.begin, earlier.begin); }
  const uint8_t* end() const { return std::min(later.access.end, earlier.end); }
  const Region& region() const { return *region_near(begin()); }
};

// Shipped kernels have the other races, and get right answers.
bool is_error(const Race& race) {
  const Attempt& later = race.later;
  const bool is_in_ub = race.region().role == Role::ub;
  if (later.unit == race.earlier_unit || later.unit == PIPE_S || race.earlier_unit == PIPE_S ||
      (later.is_write && (race.earlier_writes || !is_in_ub))) {
    return false;
  }
  const uint8_t* begin = race.begin();
  const int64_t bytes = std::min({race.end(), later.access.own_end, race.earlier.own_end}) - begin;
  if (bytes <= 0) return false;
  if (!is_in_ub) return race.earlier.changes;
  const uint8_t* other_values = later.is_write ? later.values + (begin - later.access.begin)
                                               : running->ub_before + (begin - running->ub);
  return std::memcmp(begin, other_values, bytes) != 0;
}

void report(const Race& race) {
  const Attempt& later = race.later;
  const Topic topic{.rule = later.is_write ? "write races" : "read races",
                    .site = later.access.site,
                    .detail = static_cast<int64_t>(race.earlier.site),
                    .kind = is_error(race) ? Kind::race : Kind::advice};
  if (note_again(topic)) return;
  const Region& region = race.region();
  const std::string what =
      region.role == Role::ub
          ? describe_ub(race.begin(), race.end(), later.element_size)
          : region.elements(race.begin() - region.start, race.end() - region.start);
  const std::string remedy =
      later.unit == race.earlier_unit
          ? concat("PipeBarrier<PIPE_", kUnitNames[later.unit], ">")
          : concat("the event ", name_of(event_between(race.earlier_unit, later.unit)));
  note_first(topic, concat(line_of(later.access.site), ": ", later.access.call,
                           later.is_write ? " writes " : " reads ", what, ", which ",
                           race.earlier.call, " at ", line_of(race.earlier.site), " may still be ",
                           race.earlier_writes ? "writing" : "reading", "; ", remedy,
                           " would order them"));
}

}  // namespace

void check_races(const Attempt& attempt) {
  if (!running->checks_races) return;
  const Access& access = attempt.access;
  for (const pipe_t unit : kTrackedUnits) {
    const int64_t ended = running->clocks.ended_for(attempt.unit, unit);
    const auto check = [&](const History& history, bool writes) {
      history.each_running(access.begin, access.end, ended, [&](const Access& earlier) {
        const bool is_same_call = unit == attempt.unit && earlier.number == access.number;
        if (is_same_call || (earlier.is_atomic && access.is_atomic)) return;
        report({attempt, earlier, unit, writes});
      });
    };
    check(running->writes[unit], true);
    if (attempt.is_write) check(running->reads[unit], false);
  }
  (attempt.is_write ? running->writes : running->reads)[attempt.unit].add(access);
}

void wait_for_other_units(const uint8_t* begin, const uint8_t* end, bool is_write) {
  for (const pipe_t unit : {PIPE_V, PIPE_MTE2, PIPE_MTE3}) {
    const int64_t ended = running->clocks.ended_for(PIPE_S, unit);
    bool conflicts = false;
    const auto found = [&](const Access& /*earlier*/) { conflicts = true; };
    running->writes[unit].each_running(begin, end, ended, found);
    if (is_write) running->reads[unit].each_running(begin, end, ended, found);
    if (conflicts) running->clocks.order(unit, PIPE_S);
  }
}

}  // namespace tilery::cann
