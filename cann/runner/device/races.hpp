// Races between the units of one block.
#pragma once

#include "device/block.hpp"

namespace tilery::cann {

struct Attempt {
  pipe_t unit;
  bool is_write;
  Access access;
  int64_t element_size = 1;
  const uint8_t* values = nullptr;  // What a copy or a vector call is about to write.
};

// Notes each earlier access that this one races with, and then remembers it.
void check_races(const Attempt& attempt);

// What automatic synchronisation does before a scalar access to any of these bytes.
void wait_for_other_units(const uint8_t* begin, const uint8_t* end, bool is_write);

}  // namespace tilery::cann
