// The private cache through which a block's scalar unit reaches main memory. Values go straight to
// memory here; this notes where a real cache would make a difference.
#pragma once

#include "device/block.hpp"

namespace tilery::cann {

// Called just before the access.
void cache_read(const Region& tensor, const uint8_t* address);
void cache_write(const uint8_t* address, int64_t size, Site site);

// Takes note of the value of the latest write, which has happened by now.
void settle_scalar_write();

void check_copy_against_cache(const Region& tensor, const uint8_t* begin, const uint8_t* end,
                              Site site);

void check_shared_lines();

}  // namespace tilery::cann
