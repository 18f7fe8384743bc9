// The vendor's record.
#pragma once

#include <cstdint>

#include "kernel_tiling/kernel_tiling.h"

struct DispatchLayoutTilingData {
  Mc2InitTiling mc2InitTiling;  // Nothing reads these two.
  Mc2CcTiling mc2CcTiling;
  uint32_t numTokens;
  uint32_t numRanks;
  uint32_t numExperts;
  uint32_t numTopk;
  uint64_t totalUbSize;
};
