// The Ascend 950's copies over several axes.
#pragma once

#include "tilery_cann/device/tensors.hpp"

namespace AscendC {

// Two loops that each DataCopyPad in one direction is run in, until they are reset. In bytes.
struct LoopModeParams {
  uint32_t loop1Size = 1;
  uint32_t loop2Size = 1;
  uint64_t loop1SrcStride = 0;
  uint64_t loop1DstStride = 0;
  uint64_t loop2SrcStride = 0;
  uint64_t loop2DstStride = 0;
};

enum class DataCopyMVType { UB_TO_OUT, OUT_TO_UB };

inline void SetLoopModePara(const LoopModeParams& p, DataCopyMVType direction) {
  tilery::cann::set_copy_loops(direction == DataCopyMVType::OUT_TO_UB,
                               {p.loop1Size, p.loop1SrcStride, p.loop1DstStride},
                               {p.loop2Size, p.loop2SrcStride, p.loop2DstStride});
}

inline void ResetLoopModePara(DataCopyMVType direction) { SetLoopModePara({}, direction); }

// In elements, from the innermost axis outwards.
template <uint8_t kRank>
struct NdDmaLoopInfo {
  uint64_t loopSrcStride[kRank] = {};
  uint32_t loopDstStride[kRank] = {};
  uint32_t loopSize[kRank] = {};
  uint8_t loopLpSize[kRank] = {};
  uint8_t loopRpSize[kRank] = {};
};

template <class T, uint8_t kRank>
struct NdDmaParams {
  NdDmaLoopInfo<kRank> loopInfo;
  T constantValue;
};

struct NdDmaConfig {
  static constexpr uint16_t unsetPad = 0xFFFF;

  bool isNearestValueMode = false;
  uint16_t loopLpSize = unsetPad;
  uint16_t loopRpSize = unsetPad;
  bool ascOptimize = false;
};

template <uint8_t kRank>
using MultiCopyLoopInfo = NdDmaLoopInfo<kRank>;
template <class T, uint8_t kRank>
using MultiCopyParams = NdDmaParams<T, kRank>;
using MultiCopyConfig = NdDmaConfig;
inline constexpr NdDmaConfig kDefaultNdDmaConfig;

template <class T, uint8_t kRank, const NdDmaConfig& kConfig = kDefaultNdDmaConfig>
void DataCopy(const LocalTensor<T>& dst, const GlobalTensor<T>& src,
              const NdDmaParams<T, kRank>& p) {
  const NdDmaLoopInfo<kRank>& info = p.loopInfo;
  tilery::cann::Loop loops[kRank];
  for (int axis = 0; axis < kRank; ++axis) {
    const int left =
        kConfig.loopLpSize == NdDmaConfig::unsetPad ? info.loopLpSize[axis] : kConfig.loopLpSize;
    const int right =
        kConfig.loopRpSize == NdDmaConfig::unsetPad ? info.loopRpSize[axis] : kConfig.loopRpSize;
    if (left + right > 0) tilery::cann::refuse("padding in a copy over several axes");
    loops[axis] = {info.loopSize[axis], info.loopSrcStride[axis] * sizeof(T),
                   info.loopDstStride[axis] * sizeof(T)};
  }
  tilery::cann::copy_in_strided(dst.operand(), src.operand(), loops, kRank);
}

inline void NdDmaDci() {}

}  // namespace AscendC
