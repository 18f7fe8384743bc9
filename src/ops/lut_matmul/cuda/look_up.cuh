#pragma once

#include "gpu/device.cuh"

namespace tilery::ops::lut_matmul::cuda {

using namespace gpu;

// Eight nibbles become eight weights. prmt chooses among 8 bytes, so 16 entries take three.
template <bool kNibbles>
TILERY_DEVICE void look_up(uint32_t codes, const Chunk& table, uint32_t& first, uint32_t& second) {
  const uint32_t* entries = table.cells;
  if constexpr (kNibbles) {
    const uint32_t within = codes & 0x77777777;
    const uint32_t upper = mask_and_set(codes >> 1, 0x44444444, 0x32103210);
    first = pick_bytes(pick_bytes(entries[0], entries[1], within),
                       pick_bytes(entries[2], entries[3], within), upper);
    second = pick_bytes(pick_bytes(entries[0], entries[1], within >> 16),
                        pick_bytes(entries[2], entries[3], within >> 16), upper >> 16);
  } else {
    first = pick_bytes(entries[0], 0, codes);
    second = pick_bytes(entries[0], 0, codes >> 16);
  }
}

// Four bytes below 16 become four entries.
TILERY_DEVICE uint32_t look_up_bytes(uint32_t codes, const Chunk& table) {
  uint32_t entries;
  uint32_t unused;
  look_up<true>(pick_bytes(codes | codes >> 4, 0, 0x4420), table, entries, unused);
  return entries;
}

}  // namespace tilery::ops::lut_matmul::cuda
