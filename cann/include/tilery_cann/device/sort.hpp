// Sorting. It works on records of 8 bytes, a value and then its index, from the largest value down.
#pragma once

#include "tilery_cann/device/tensors.hpp"

namespace AscendC {

template <class T>
constexpr uint32_t GetSortLen(uint32_t records) {
  return records * 8 / sizeof(T);
}

template <class T>
constexpr uint32_t GetSortOffset(uint32_t records) {
  return GetSortLen<T>(records);
}

// The chips whose records these are need no preparation.
template <class T>
void Concat(LocalTensor<T>& prepared, const LocalTensor<T>& src, const LocalTensor<T>& /*scratch*/,
            int32_t /*repeats*/) {
  prepared = src;
}

template <class T>
void Sort32(const LocalTensor<T>& dst, const LocalTensor<T>& values,
            const LocalTensor<uint32_t>& indices, int32_t repeats) {
  tilery::cann::sort(dst.operand(), values.operand(), indices.operand(), 32 * repeats, 32);
}

template <class T, bool kSortsAll>
void Sort(const LocalTensor<T>& dst, const LocalTensor<T>& values,
          const LocalTensor<uint32_t>& indices, const LocalTensor<T>& /*scratch*/,
          int32_t repeats) {
  tilery::cann::sort(dst.operand(), values.operand(), indices.operand(), 32 * repeats,
                     kSortsAll ? 32 * repeats : 32);
}

template <class T>
void Extract(const LocalTensor<T>& values, const LocalTensor<uint32_t>& indices,
             const LocalTensor<T>& records, int32_t repeats) {
  tilery::cann::split_records(values.operand(), indices.operand(), records.operand(), 32 * repeats);
}

template <class T>
struct MrgSortSrcList {
  MrgSortSrcList() = default;
  MrgSortSrcList(const LocalTensor<T>& a, const LocalTensor<T>& b, const LocalTensor<T>& c,
                 const LocalTensor<T>& d)
      : src1(a), src2(b), src3(c), src4(d) {}

  LocalTensor<T> src1, src2, src3, src4;
};

struct MrgSort4Info {
  MrgSort4Info() = default;
  MrgSort4Info(const uint16_t* lengths, bool stops, uint16_t lists, uint16_t repeats)
      : elementLengths{lengths[0], lengths[1], lengths[2], lengths[3]},
        ifExhaustedSuspension(stops),
        validBit(lists),
        repeatTimes(repeats) {}

  uint16_t elementLengths[4] = {};
  bool ifExhaustedSuspension = false;
  uint16_t validBit = 0;
  uint16_t repeatTimes = 1;
};

template <class T, bool kStopsWhenOneEnds = false>
void MrgSort(const LocalTensor<T>& dst, const MrgSortSrcList<T>& lists, const uint16_t* lengths,
             uint32_t* taken, uint16_t valid, int32_t repeats) {
  const tilery::cann::Operand sources[] = {lists.src1.operand(), lists.src2.operand(),
                                           lists.src3.operand(), lists.src4.operand()};
  tilery::cann::merge(
      dst.operand(), {sources, lengths, __builtin_popcount(valid & 15), repeats, kStopsWhenOneEnds},
      taken);
}

template <class T>
void MrgSort(const LocalTensor<T>& dst, const MrgSortSrcList<T>& lists, const MrgSort4Info& p) {
  uint32_t taken[4];
  if (p.ifExhaustedSuspension) {
    MrgSort<T, true>(dst, lists, p.elementLengths, taken, p.validBit, p.repeatTimes);
  } else {
    MrgSort<T, false>(dst, lists, p.elementLengths, taken, p.validBit, p.repeatTimes);
  }
}

}  // namespace AscendC
