// Reads the vendor's record. For each voxel and tap it writes the output voxel that they feed, as a
// key and as coordinates, or -1 throughout if they feed none.
#include "../../common/kernel.hpp"
#include "sparse_conv3d_tiling.h"

namespace tilery::cann_ops {
namespace {

constexpr int64_t kCoordinates = 4;  // Batch, depth, height and width.

// The output coordinate that an input coordinate feeds through a tap, or -1.
__aicore__ int64_t reach(int64_t coordinate, int64_t tap, int64_t padding, int64_t stride,
                         int64_t extent) {
  const int64_t distance = coordinate + padding - tap;
  const bool is_live = distance >= 0 && distance % stride == 0 && distance / stride < extent;
  return is_live ? distance / stride : -1;
}

__aicore__ void pair_voxel(const SparseConv3dTilingData& t,
                           const AscendC::LocalTensor<int32_t>& voxel,
                           const AscendC::LocalTensor<int32_t>& keys,
                           const AscendC::LocalTensor<int32_t>& pairs) {
  const int64_t in[] = {voxel.GetValue(0), voxel.GetValue(1), voxel.GetValue(2), voxel.GetValue(3)};
  for (int64_t tap = 0; tap < t.kernelSize; ++tap) {
    const int64_t out[] = {
        in[0],
        reach(in[1], tap / t.kernelW / t.kernelH, t.paddingDepth, t.strideDepth, t.outputDepth),
        reach(in[2], tap / t.kernelW % t.kernelH, t.paddingHeight, t.strideHeight, t.outputHeight),
        reach(in[3], tap % t.kernelW, t.paddingWidth, t.strideWidth, t.outputWidth)};
    const bool is_live = out[1] >= 0 && out[2] >= 0 && out[3] >= 0;
    const int64_t key =
        ((out[0] * t.outputDepth + out[1]) * t.outputHeight + out[2]) * t.outputWidth + out[3];
    keys.SetValue(tap, is_live ? key : -1);
    for (int64_t axis = 0; axis < kCoordinates; ++axis) {
      pairs.SetValue(tap * kCoordinates + axis, is_live ? out[axis] : -1);
    }
  }
}

}  // namespace
}  // namespace tilery::cann_ops

extern "C" __global__ __aicore__ void sparse_conv3d(GM_ADDR indices, GM_ADDR indices_out,
                                                    GM_ADDR indices_pair, GM_ADDR /*workspace*/,
                                                    GM_ADDR tiling_data) {
  using namespace AscendC;
  using namespace tilery::cann_ops;
  REGISTER_TILING_DEFAULT(SparseConv3dTilingData);
  GET_TILING_DATA_WITH_STRUCT(SparseConv3dTilingData, tiling, tiling_data);
  const bool is_last = GetBlockIdx() == tiling.usedCoreNum - 1;
  const int64_t tiles = is_last ? tiling.lastRepeatTimes : tiling.repeatTimes;
  const int64_t tail = is_last ? tiling.lastMoveTail : tiling.moveTail;
  const int64_t taps = tiling.kernelSize;

  TPipe pipe;
  const auto voxels = allocate<int32_t>(pipe, tiling.moveLen * kCoordinates);
  const auto keys = allocate<int32_t>(pipe, tiling.moveLen * taps);
  const auto pairs = allocate<int32_t>(pipe, tiling.moveLen * taps * kCoordinates);
  for (int64_t tile = 0; tile < tiles; ++tile) {
    const int64_t first = GetBlockIdx() * tiling.coreTask + tile * tiling.moveLen;
    const int64_t count = tile == tiles - 1 ? tail : tiling.moveLen;
    load(voxels, global<int32_t>(indices)[first * kCoordinates], count * kCoordinates);
    order<HardEvent::MTE2_S>();
    for (int64_t i = 0; i < count; ++i) {
      pair_voxel(tiling, voxels[i * kCoordinates], keys[i * taps], pairs[i * taps * kCoordinates]);
    }
    order<HardEvent::S_MTE3>();
    store(global<int32_t>(indices_out)[first * taps], keys, count * taps);
    store(global<int32_t>(indices_pair)[first * taps * kCoordinates], pairs,
          count * taps * kCoordinates);
    order<HardEvent::MTE3_S>();
    order<HardEvent::S_MTE2>();
  }
}
