// The mask and the strides of vector calls that work in repeats.
#pragma once

#include "tilery_cann/device/tensors.hpp"

namespace AscendC {

struct UnaryRepeatParams {
  UnaryRepeatParams() = default;
  UnaryRepeatParams(uint16_t dst_block, uint16_t src_block, uint8_t dst_repeat, uint8_t src_repeat)
      : dstBlkStride(dst_block),
        srcBlkStride(src_block),
        dstRepStride(dst_repeat),
        srcRepStride(src_repeat) {}

  tilery::cann::Extent over(const tilery::cann::Mask& mask, uint8_t repeats, bool sets_mask) const {
    return {mask, repeats, sets_mask, {dstBlkStride, dstRepStride}, {srcBlkStride, srcRepStride}};
  }

  uint16_t dstBlkStride = 1;
  uint16_t srcBlkStride = 1;
  uint8_t dstRepStride = 8;
  uint8_t srcRepStride = 8;
};

struct BinaryRepeatParams {
  BinaryRepeatParams() = default;
  BinaryRepeatParams(uint8_t dst_block, uint8_t a_block, uint8_t b_block, uint8_t dst_repeat,
                     uint8_t a_repeat, uint8_t b_repeat)
      : dstBlkStride(dst_block),
        src0BlkStride(a_block),
        src1BlkStride(b_block),
        dstRepStride(dst_repeat),
        src0RepStride(a_repeat),
        src1RepStride(b_repeat) {}

  tilery::cann::Extent over(const tilery::cann::Mask& mask, uint8_t repeats, bool sets_mask) const {
    return {mask,
            repeats,
            sets_mask,
            {dstBlkStride, dstRepStride},
            {src0BlkStride, src0RepStride},
            {src1BlkStride, src1RepStride}};
  }

  uint8_t dstBlkStride = 1;
  uint8_t src0BlkStride = 1;
  uint8_t src1BlkStride = 1;
  uint8_t dstRepStride = 8;
  uint8_t src0RepStride = 8;
  uint8_t src1RepStride = 8;
};

enum class MaskMode { NORMAL, COUNTER };

template <class T, MaskMode = MaskMode::NORMAL>
void SetVectorMask(int32_t count) {
  tilery::cann::set_mask(count);
}

template <class T, MaskMode = MaskMode::NORMAL>
void SetVectorMask(uint64_t high, uint64_t low) {
  const uint64_t words[] = {low, high};
  tilery::cann::set_mask(words);
}

inline void ResetMask() { SetVectorMask<uint8_t>(~uint64_t{0}, ~uint64_t{0}); }
inline void SetMaskCount() { tilery::cann::set_mask_counts(true); }
inline void SetMaskNorm() { tilery::cann::set_mask_counts(false); }

}  // namespace AscendC
