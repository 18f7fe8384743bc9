// The vendor's records that authors embed in their own tiling structs.
#pragma once

#include <cstdint>

// clang-format off
#define TILERY_CANN_EACH_CUBE_FIELD(X)                                                            \
  X(usedCoreNum) X(M) X(N) X(Ka) X(Kb) X(singleCoreM) X(singleCoreN) X(singleCoreK) X(baseM)      \
  X(baseN) X(baseK) X(depthA1) X(depthB1) X(stepM) X(stepN) X(isBias) X(transLength)              \
  X(iterateOrder) X(shareMode) X(shareL1Size) X(shareL0CSize) X(shareUbSize) X(batchM) X(batchN)  \
  X(singleBatchM) X(singleBatchN) X(stepKa) X(stepKb) X(depthAL1CacheUB) X(depthBL1CacheUB)       \
  X(dbL0A) X(dbL0B) X(dbL0C) X(ALayoutInfoB) X(ALayoutInfoS) X(ALayoutInfoN) X(ALayoutInfoG)      \
  X(ALayoutInfoD) X(BLayoutInfoB) X(BLayoutInfoS) X(BLayoutInfoN) X(BLayoutInfoG) X(BLayoutInfoD) \
  X(CLayoutInfoB) X(CLayoutInfoS1) X(CLayoutInfoN) X(CLayoutInfoG) X(CLayoutInfoS2) X(BatchNum)   \
  X(mxTypePara)
// clang-format on

namespace AscendC::tiling {

#define TILERY_CANN_PLAIN_FIELD(name) int32_t name = 0;
struct TCubeTiling {
  TILERY_CANN_EACH_CUBE_FIELD(TILERY_CANN_PLAIN_FIELD)
};

struct Mc2InitTiling {
  uint8_t opaque[64];
};

struct Mc2CcTiling {
  uint8_t opaque[280];
};

}  // namespace AscendC::tiling

using AscendC::tiling::Mc2CcTiling;
using AscendC::tiling::Mc2InitTiling;
using AscendC::tiling::TCubeTiling;
