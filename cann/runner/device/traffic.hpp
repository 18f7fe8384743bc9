// What all the blocks did to main memory, and what that amounts to.
#pragma once

#include "device/block.hpp"

namespace tilery::cann {

enum class Touch : uint8_t { read, write, atomic, scalar_write };

// Notes an access that leaves its tensor. `begin` and `end` count bytes from the tensor's start.
void check_bounds(const Region& tensor, int64_t begin, int64_t end, const char* call,
                  bool is_write);

// Records the running block's access, as far as it lies inside the tensor.
void record_traffic(Region& tensor, int64_t begin, int64_t end, Touch touch, Site site);

// A copy to this address was rounded down to nothing, which may explain a gap.
void record_empty_copy(const void* address, Site site);

void check_between_blocks();

// Notes the elements of an output that nothing wrote.
void check_coverage(const Region& output, Kind kind);

// The ranges of elements that were written, in order, each with its block and source line.
Json written_ranges(const Region& output);

}  // namespace tilery::cann
