// Copies between main memory and UB.
#pragma once

#include "tilery_cann/device/tensors.hpp"

namespace AscendC {

struct DataCopyParams {
  DataCopyParams() = default;
  DataCopyParams(uint16_t count, uint16_t length, uint16_t src_stride, uint16_t dst_stride)
      : blockCount(count), blockLen(length), srcStride(src_stride), dstStride(dst_stride) {}

  uint16_t blockCount = 1;
  uint16_t blockLen = 0;
  uint16_t srcStride = 0;
  uint16_t dstStride = 0;
};

struct DataCopyExtParams {
#if __NPU_ARCH__ >= 3510
  using Gap = int64_t;  // Its kernels step backwards, too.
#else
  using Gap = uint32_t;
#endif

  DataCopyExtParams() = default;
  DataCopyExtParams(uint16_t count, uint32_t length, Gap src_stride, Gap dst_stride,
                    uint32_t reserved)
      : blockCount(count),
        blockLen(length),
        srcStride(src_stride),
        dstStride(dst_stride),
        rsv(reserved) {}

  uint16_t blockCount = 1;
  uint32_t blockLen = 0;
  Gap srcStride = 0;
  Gap dstStride = 0;
  uint32_t rsv = 0;
};

template <class T>
struct DataCopyPadExtParams {
  DataCopyPadExtParams() = default;
  DataCopyPadExtParams(bool is_pad, uint8_t left, uint8_t right, T value)
      : isPad(is_pad), leftPadding(left), rightPadding(right), paddingValue(value) {}

  bool isPad = false;
  uint8_t leftPadding = 0;
  uint8_t rightPadding = 0;
  T paddingValue{};
};

struct DataCopyPadParams : DataCopyPadExtParams<uint64_t> {
  using DataCopyPadExtParams::DataCopyPadExtParams;
};

#define TILERY_CANN_DATA_COPY(Dst, Src)                                                           \
  template <class T>                                                                              \
  void DataCopy(const Dst<T>& dst, const Src<T>& src, uint32_t count) {                           \
    tilery::cann::copy_count(dst.operand(), src.operand(), count);                                \
  }                                                                                               \
  template <class T>                                                                              \
  void DataCopy(const Dst<T>& dst, const Src<T>& src, const DataCopyParams& p) {                  \
    tilery::cann::copy_runs(dst.operand(), src.operand(),                                         \
                            {p.blockCount, 32 * p.blockLen, 32 * p.srcStride, 32 * p.dstStride}); \
  }
TILERY_CANN_DATA_COPY(LocalTensor, GlobalTensor)
TILERY_CANN_DATA_COPY(GlobalTensor, LocalTensor)
TILERY_CANN_DATA_COPY(LocalTensor, LocalTensor)

enum class PaddingMode { Normal, Compact };

// Gaps are in bytes in main memory, and in blocks in UB.
#define TILERY_CANN_DATA_COPY_PAD(Params, PadParams)                                         \
  template <class T, PaddingMode kMode = PaddingMode::Normal>                                \
  void DataCopyPad(const LocalTensor<T>& dst, const GlobalTensor<T>& src, const Params& p,   \
                   const PadParams& pad) {                                                   \
    tilery::cann::copy_in_padded(                                                            \
        dst.operand(), src.operand(),                                                        \
        {p.blockCount, p.blockLen, p.srcStride, int64_t{32} * p.dstStride,                   \
         kMode == PaddingMode::Compact},                                                     \
        {pad.isPad, pad.leftPadding, pad.rightPadding, &pad.paddingValue});                  \
  }                                                                                          \
  template <class T, PaddingMode kMode = PaddingMode::Normal>                                \
  void DataCopyPad(const GlobalTensor<T>& dst, const LocalTensor<T>& src, const Params& p) { \
    tilery::cann::copy_out_exactly(dst.operand(), src.operand(),                             \
                                   {p.blockCount, p.blockLen, int64_t{32} * p.srcStride,     \
                                    p.dstStride, kMode == PaddingMode::Compact});            \
  }
TILERY_CANN_DATA_COPY_PAD(DataCopyParams, DataCopyPadParams)
TILERY_CANN_DATA_COPY_PAD(DataCopyExtParams, DataCopyPadExtParams<T>)

template <class T>
void SetAtomicAdd() {
  tilery::cann::set_atomic(tilery::cann::Atomic::add, GlobalTensor<T>().operand());
}

template <class T>
void SetAtomicMax() {
  tilery::cann::set_atomic(tilery::cann::Atomic::max, GlobalTensor<T>().operand());
}

template <class T>
void SetAtomicMin() {
  tilery::cann::set_atomic(tilery::cann::Atomic::min, GlobalTensor<T>().operand());
}

inline void SetAtomicNone() { tilery::cann::set_atomic(tilery::cann::Atomic::none, {}); }

inline void DisableDmaAtomic() { SetAtomicNone(); }

// One element, by the scalar unit. Returns what it held before.
template <class T>
T AtomicAdd(T* address, tilery::cann::Scalar<T> value) {
  tilery::cann::add_atomically(address, tilery::cann::scalar_operand(value));
  return value;
}

template <class T>
void InitGlobalMemory(const GlobalTensor<T>& dst, uint64_t count, tilery::cann::Scalar<T> value) {
  tilery::cann::fill_global(dst.operand(), count, tilery::cann::scalar_operand(value), true);
}

template <class T>
void InitOutput(const GlobalTensor<T>& dst, uint32_t count, tilery::cann::Scalar<T> value = 0) {
  tilery::cann::fill_global(dst.operand(), count, tilery::cann::scalar_operand(value), false);
}

}  // namespace AscendC
