#pragma once

#include "tilery/attention.hpp"

namespace tilery::ops::attention {

// There is at least one, and all are alike.
void check_states(std::span<const AttentionState> states);

}  // namespace tilery::ops::attention
