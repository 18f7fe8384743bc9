#include "device/events.hpp"

namespace tilery::cann {
namespace {

using AscendC::HardEvent;

constexpr int32_t kEventIds = 8;

pipe_t source_of(HardEvent event) { return static_cast<pipe_t>(static_cast<int>(event) / 8); }

pipe_t target_of(HardEvent event) { return static_cast<pipe_t>(static_cast<int>(event) % 8); }

Flag& flag_of(HardEvent event, int32_t id) {
  if (id < 0 || id >= kEventIds || source_of(event) == PIPE_ALL || target_of(event) == PIPE_ALL) {
    stop(Kind::invalid, "there is no event ", name_of(event), " with id ", id, "; ids are 0 to 7");
  }
  return running->flags[{event, id}];
}

}  // namespace

std::string name_of(HardEvent event) {
  return concat(kUnitNames[source_of(event)], "_", kUnitNames[target_of(event)]);
}

int32_t free_event_id(HardEvent event, bool hold) {
  for (int32_t id = 0; id < kEventIds; ++id) {
    Flag& flag = flag_of(event, id);
    if (flag.holder != Flag::Holder::nobody) continue;
    if (hold) flag.holder = Flag::Holder::author;
    return id;
  }
  stop(Kind::invalid, "a ninth id of the event ", name_of(event),
       " is needed, but there are 8; a queue holds one for each copy that is queued or freed");
}

void release_event_id(HardEvent event, int32_t id) {
  flag_of(event, id).holder = Flag::Holder::nobody;
}

Handover hand_over(pipe_t from, pipe_t to) {
  const HardEvent event = event_between(from, to);
  const int32_t id = free_event_id(event, false);
  flag_of(event, id).holder = Flag::Holder::queue;
  return {event, id, running->clocks.signal(from)};
}

void take_over(const Handover& handover) {
  running->clocks.learn(target_of(handover.event), handover.clock);
  release_event_id(handover.event, handover.id);
}

void set_event(HardEvent event, int32_t id) {
  if (event == HardEvent::V_V) return barrier(PIPE_V);
  Flag& flag = flag_of(event, id);
  const Site site = here();
  if (flag.holder == Flag::Holder::queue) {
    note(Kind::advice, site, "the flag ", name_of(event), " ", id,
         " is set while a queue holds that id; take the id from FetchEventID");
  }
  if (!flag.early_waits.empty()) {
    note(Kind::advice, flag.early_waits.front(), "the wait for ", name_of(event), " ", id,
         " comes before its set at ", line_of(site), ", so later races are not checked");
    flag.early_waits.pop_front();
    return;
  }
  if (!flag.sets.empty()) {
    note(Kind::race, site, "the flag ", name_of(event), " ", id,
         " is set again, with no wait since ", line_of(flag.sets.back().second));
    flag.sets.pop_front();
  }
  flag.sets.emplace_back(running->clocks.signal(source_of(event)), site);
}

void wait_event(HardEvent event, int32_t id) {
  if (event == HardEvent::V_V) return;
  Flag& flag = flag_of(event, id);
  if (flag.sets.empty()) {
    flag.early_waits.push_back(here());
    running->checks_races = false;
    return;
  }
  running->clocks.learn(target_of(event), flag.sets.front().first);
  flag.sets.pop_front();
}

void barrier(pipe_t unit) {
  if (unit == PIPE_S) {
    note(Kind::invalid, here(), "PIPE_S is not a barrier; use an event from S, such as S_V");
  } else if (unit == PIPE_ALL) {
    running->clocks.end_all();
  } else {
    running->clocks.order(unit, unit);
  }
}

void check_flags_at_end() {
  for (const auto& [key, flag] : running->flags) {
    for (const Site site : flag.early_waits) {
      note(Kind::race, site, "no set matches this wait for ", name_of(key.first), " ", key.second,
           ", so the kernel would hang");
    }
    for (const auto& [clock, site] : flag.sets) {
      note(Kind::advice, site, "nothing waits for the flag ", name_of(key.first), " ", key.second,
           ", which is left set at the end");
    }
  }
}

}  // namespace tilery::cann
