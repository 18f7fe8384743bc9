// What the tiling function tells the kernel.
#pragma once

#include <cstdint>

struct ScaleTilingData {
  int64_t elements;
  int64_t per_block;
  int64_t per_tile;
  float factor;
};
