// Runs the blocks one at a time, each until it ends or must wait for the others.
#pragma once

#include <functional>

#include "device/block.hpp"

namespace tilery::cann {

constexpr int64_t kMaxLiveBlocks = 256;

// Calls `retire` on each block as it ends. Returns whether all of them ran to their end.
bool run_blocks(int64_t count, std::function<void()> kernel,
                const std::function<void(const Block&)>& retire);

}  // namespace tilery::cann
