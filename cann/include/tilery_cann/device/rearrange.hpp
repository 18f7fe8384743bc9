// Vector calls that move elements about, or number them.
#pragma once

#include "tilery_cann/device/repeats.hpp"

namespace AscendC {

template <class T>
void Gather(const LocalTensor<T>& dst, const LocalTensor<T>& src,
            const LocalTensor<uint32_t>& offsets, uint32_t base, int32_t count) {
  tilery::cann::gather(dst.operand(), src.operand(), offsets.operand(), base, {count});
}

template <class T>
void ArithProgression(const LocalTensor<T>& dst, tilery::cann::Scalar<T> first,
                      tilery::cann::Scalar<T> step, int32_t count) {
  tilery::cann::count_up("ArithProgression", dst.operand(), tilery::cann::scalar_operand(first),
                         tilery::cann::scalar_operand(step), count);
}

template <class T>
void CreateVecIndex(const LocalTensor<T>& dst, tilery::cann::Scalar<T> first, int32_t count) {
  const T step = 1;
  tilery::cann::count_up("CreateVecIndex", dst.operand(), tilery::cann::scalar_operand(first),
                         tilery::cann::scalar_operand(step), count);
}

struct GatherMaskParams {
  GatherMaskParams() = default;
  GatherMaskParams(uint8_t block, uint16_t repeats, uint16_t repeat, uint8_t bits_repeat)
      : src0BlockStride(block),
        repeatTimes(repeats),
        src0RepeatStride(repeat),
        src1RepeatStride(bits_repeat) {}

  uint8_t src0BlockStride = 1;
  uint16_t repeatTimes = 1;
  uint16_t src0RepeatStride = 8;
  uint8_t src1RepeatStride = 0;
};

template <class T, class Bits>
void GatherMask(const LocalTensor<T>& dst, const LocalTensor<T>& src, const LocalTensor<Bits>& bits,
                bool counted, uint32_t count, const GatherMaskParams& p, uint64_t& kept) {
  kept = tilery::cann::compact(
      dst.operand(), src.operand(), {bits.operand(), 0, p.src1RepeatStride},
      counted ? count : 256 / sizeof(T), p.repeatTimes, {p.src0BlockStride, p.src0RepeatStride});
}

template <class T>
void GatherMask(const LocalTensor<T>& dst, const LocalTensor<T>& src, uint8_t pattern, bool counted,
                uint32_t count, const GatherMaskParams& p, uint64_t& kept) {
  kept = tilery::cann::compact(dst.operand(), src.operand(), {{}, pattern, 0},
                               counted ? count : 256 / sizeof(T), p.repeatTimes,
                               {p.src0BlockStride, p.src0RepeatStride});
}

struct BrcbRepeatParams {
  BrcbRepeatParams() = default;
  BrcbRepeatParams(uint16_t block, uint16_t repeat) : dstBlkStride(block), dstRepStride(repeat) {}

  uint16_t dstBlkStride = 1;
  uint16_t dstRepStride = 8;
};

template <class T>
void Brcb(const LocalTensor<T>& dst, const LocalTensor<T>& src, uint8_t repeats,
          const BrcbRepeatParams& p) {
  tilery::cann::fill_blocks(dst.operand(), src.operand(), repeats,
                            {p.dstBlkStride, p.dstRepStride});
}

struct TransDataTo5HDParams {
  TransDataTo5HDParams() = default;
  TransDataTo5HDParams(bool dst_high, bool src_high, uint8_t repeats, uint16_t dst_stride,
                       uint16_t src_stride)
      : dstHighHalf(dst_high),
        srcHighHalf(src_high),
        repeatTimes(repeats),
        dstRepStride(dst_stride),
        srcRepStride(src_stride) {}

  bool dstHighHalf = false;
  bool srcHighHalf = false;
  uint8_t repeatTimes = 1;
  uint16_t dstRepStride = 0;
  uint16_t srcRepStride = 0;
};

// Each list has 16 blocks, as tensors or as addresses.
template <class T>
void TransDataTo5HD(const LocalTensor<T>* dst, const LocalTensor<T>* src,
                    const TransDataTo5HDParams& p) {
  tilery::cann::BlockList to{{}, p.dstRepStride, p.dstHighHalf};
  tilery::cann::BlockList from{{}, p.srcRepStride, p.srcHighHalf};
  for (int i = 0; i < 16; ++i) {
    to.blocks[i] = dst[i].operand();
    from.blocks[i] = src[i].operand();
  }
  tilery::cann::transpose("TransDataTo5HD", to, from, p.repeatTimes);
}

template <class T>
void TransDataTo5HD(const uint64_t* dst, const uint64_t* src, const TransDataTo5HDParams& p) {
  LocalTensor<T> to[16];
  LocalTensor<T> from[16];
  for (int i = 0; i < 16; ++i) {
    to[i] = {reinterpret_cast<uint8_t*>(dst[i]), 32};    // NOLINT(performance-no-int-to-ptr)
    from[i] = {reinterpret_cast<uint8_t*>(src[i]), 32};  // NOLINT(performance-no-int-to-ptr)
  }
  TransDataTo5HD(to, from, p);
}

// Of 16 x 16 elements of two bytes.
template <class T>
void Transpose(const LocalTensor<T>& dst, const LocalTensor<T>& src) {
  tilery::cann::BlockList to;
  tilery::cann::BlockList from;
  for (int i = 0; i < 16; ++i) {
    to.blocks[i] = dst[16 * i].operand();
    from.blocks[i] = src[16 * i].operand();
  }
  tilery::cann::transpose("Transpose", to, from, 1);
}

#define TILERY_CANN_BROADCAST(Name)                                                          \
  template <class T, int32_t kRank, int32_t kAxis, bool kReusesSource = false>               \
  void Name(const LocalTensor<T>& dst, const LocalTensor<T>& src, const uint32_t* dst_shape, \
            const uint32_t* src_shape, const LocalTensor<uint8_t>& /*scratch*/ = {}) {       \
    tilery::cann::broadcast(dst.operand(), src.operand(), dst_shape, src_shape, kRank);      \
  }
TILERY_CANN_BROADCAST(Broadcast)
TILERY_CANN_BROADCAST(BroadCast)

}  // namespace AscendC
