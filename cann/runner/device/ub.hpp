// A block's UB, as its pipes hand it out.
#pragma once

#include "device/block.hpp"

namespace tilery::cann {

// All that the chip has, which can be a little more than the host is told.
int64_t ub_capacity();

// How much lies between the last buffer and the end of the region that libraries use.
int64_t free_scratch_bytes();

uint8_t* allocate_ub(void* pipe, AscendC::TPosition position, int64_t copies, int64_t bytes);

// The buffer that holds an address, or else the end of running->buffers.
std::map<const uint8_t*, Buffer>::iterator buffer_at(const void* address);

// Such as "inQueue[0:128]", for a range of bytes in elements of this size.
std::string describe_ub(const uint8_t* begin, const uint8_t* end, int64_t element_size);

}  // namespace tilery::cann
