// The vendor's record.
#pragma once

#include <cstdint>

struct SparseConv3dTilingData {
  uint32_t usedCoreNum;
  uint32_t coreTask;
  uint32_t lastCoreTask;
  uint32_t moveLen;
  uint32_t repeatTimes;
  uint32_t moveTail;
  uint32_t lastRepeatTimes;
  uint32_t lastMoveTail;
  uint32_t kernelD;
  uint32_t kernelH;
  uint32_t kernelW;
  uint32_t kernelSize;
  uint32_t outfeatureB;
  uint32_t outputDepth;
  uint32_t outputHeight;
  uint32_t outputWidth;
  uint32_t strideDepth;
  uint32_t strideHeight;
  uint32_t strideWidth;
  uint32_t paddingDepth;
  uint32_t paddingHeight;
  uint32_t paddingWidth;
};
