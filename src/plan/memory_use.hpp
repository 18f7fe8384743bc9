// Whether buffers fit a target's memories.
#pragma once

#include <string_view>
#include <vector>

#include "tilery/plan.hpp"

namespace tilery {

// Main memory, which every target has and no plan fills.
inline constexpr std::string_view kGlobalMemory = "global";

// What each core needs of one memory, all copies counted. Ascend rounds each up to 32 bytes.
int64_t bytes_needed(const std::vector<Buffer>& buffers, std::string_view memory,
                     const Target& target);

bool fits(const std::vector<Buffer>& buffers, const Target& target);

// An itemised `overflow` for each memory that is too small.
std::vector<Finding> find_overflows(const std::vector<Buffer>& buffers, const Target& target);

}  // namespace tilery
