// Flags between a block's units.
#pragma once

#include "device/block.hpp"

namespace tilery::cann {

constexpr AscendC::HardEvent event_between(pipe_t from, pipe_t to) {
  return static_cast<AscendC::HardEvent>(8 * from + to);
}

std::string name_of(AscendC::HardEvent event);

// A queue's set, and its wait.
Handover hand_over(pipe_t from, pipe_t to);
void take_over(const Handover& handover);

void check_flags_at_end();

}  // namespace tilery::cann
