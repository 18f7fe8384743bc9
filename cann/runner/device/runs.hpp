// The elements that a vector call touches, as runs that are dense in every operand.
#pragma once

#include "device/call.hpp"

namespace tilery::cann {

struct Run {
  int64_t repeat = 0;
  int64_t element = 0;  // The first, counted within the repeat.
  int64_t count = 0;
  int64_t index = 0;  // The first, counted through all repeats.

  // In bytes from the operand's start.
  int64_t offset_in(const Operand& operand, Strides strides) const {
    const int64_t byte = element * operand.size;
    return (repeat * strides.repeat + byte / kBlockBytes * strides.block) * kBlockBytes +
           byte % kBlockBytes;
  }
};

// A repeat is 256 bytes of the widest operand.
std::vector<Run> runs_of(const Call& call, const Extent& extent, int64_t widest_size);

}  // namespace tilery::cann
