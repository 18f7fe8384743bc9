// Sorts and scans over device memory. CUB supplies them, in one file because it is slow to compile.
#pragma once

#include <span>

#include "gpu/runtime.hpp"

namespace tilery::gpu {

// Both are stable, look at the lowest `bits` bits of a key, and allocate their scratch.
void sort_keys(const Queue& queue, const uint64_t* keys, int32_t count, int bits, uint64_t* sorted);
void sort_pairs(const Queue& queue, const uint64_t* keys, const int32_t* values, int32_t count,
                int bits, uint64_t* sorted, int32_t* sorted_values);

// Keeps the first of each run of equal keys. `kept_count` is on the device too.
void drop_repeats(const Queue& queue, const uint64_t* keys, int32_t count, uint64_t* kept,
                  int32_t* kept_count);

// A planner asks no device, so this is a bound: CUB keeps 16 bytes for every few hundred values.
constexpr int64_t scan_scratch_bytes(int64_t count) { return count / 4 + 8192; }

// Turns values that are not negative into their running totals, which stick at 2^63 - 1.
void add_up_in_place(const Queue& queue, int64_t* values, int64_t count, void* scratch);

}  // namespace tilery::gpu
