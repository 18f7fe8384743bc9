// Vector calls that combine elements.
#pragma once

#include "tilery_cann/device/repeats.hpp"

namespace AscendC {

// Which axis of a matrix is reduced (R), and which is kept (A).
namespace Pattern::Reduce {
struct AR {
  static constexpr bool kKeepsRows = true;
};
struct RA {
  static constexpr bool kKeepsRows = false;
};
}  // namespace Pattern::Reduce

#define TILERY_CANN_REDUCE(Name, op)                                                             \
  template <class T, class Axes, bool kReusesSource = false>                                     \
  void Name(const LocalTensor<T>& dst, const LocalTensor<T>& src, const uint32_t* shape,         \
            bool has_padded_rows) {                                                              \
    const int64_t pitch =                                                                        \
        has_padded_rows ? (shape[1] * sizeof(T) + 31) / 32 * 32 / sizeof(T) : shape[1];          \
    tilery::cann::reduce_rows(#Name, tilery::cann::Op::op, dst.operand(), src.operand(),         \
                              {shape[0], shape[1], pitch}, Axes::kKeepsRows);                    \
  }                                                                                              \
  template <class T, class Axes, bool kReusesSource = false>                                     \
  void Name(const LocalTensor<T>& dst, const LocalTensor<T>& src,                                \
            const LocalTensor<uint8_t>& /*scratch*/, const uint32_t* shape,                      \
            bool has_padded_rows) {                                                              \
    Name<T, Axes>(dst, src, shape, has_padded_rows);                                             \
  }                                                                                              \
  template <class T, bool kSetMask = true>                                                       \
  void Name(const LocalTensor<T>& dst, const LocalTensor<T>& src, const LocalTensor<T>& scratch, \
            int32_t count, bool with_index = false) {                                            \
    tilery::cann::reduce(#Name, tilery::cann::Op::op, dst.operand(), src.operand(),              \
                         scratch.operand(), with_index, {count});                                \
  }                                                                                              \
  template <class T, bool kSetMask = true>                                                       \
  void Name(const LocalTensor<T>& dst, const LocalTensor<T>& src, const LocalTensor<T>& scratch, \
            const tilery::cann::Mask& mask, int32_t repeats, int32_t repeat_stride,              \
            bool with_index = false) {                                                           \
    tilery::cann::reduce(#Name, tilery::cann::Op::op, dst.operand(), src.operand(),              \
                         scratch.operand(), with_index,                                          \
                         {mask, repeats, kSetMask, {}, {1, repeat_stride}});                     \
  }
TILERY_CANN_REDUCE(ReduceSum, Add)
TILERY_CANN_REDUCE(ReduceMax, Max)
TILERY_CANN_REDUCE(ReduceMin, Min)

template <class T>
T GetAccVal() {
  return static_cast<T>(tilery::cann::latest_sum());
}

#define TILERY_CANN_WHOLE_REDUCE(Name, op, usual_order)                                           \
  template <class T, bool kSetMask = true>                                                        \
  void Name(const LocalTensor<T>& dst, const LocalTensor<T>& src, const tilery::cann::Mask& mask, \
            int32_t repeats, int32_t dst_stride, int32_t block_stride, int32_t repeat_stride,     \
            ReduceOrder order = ReduceOrder::usual_order) {                                       \
    tilery::cann::reduce_groups(                                                                  \
        #Name, tilery::cann::Op::op, tilery::cann::Group::repeat, dst.operand(), src.operand(),   \
        {mask, repeats, kSetMask, {1, dst_stride}, {block_stride, repeat_stride}}, order);        \
  }
TILERY_CANN_WHOLE_REDUCE(WholeReduceSum, Add, ORDER_ONLY_VALUE)
TILERY_CANN_WHOLE_REDUCE(WholeReduceMax, Max, ORDER_VALUE_INDEX)
TILERY_CANN_WHOLE_REDUCE(WholeReduceMin, Min, ORDER_VALUE_INDEX)

// Public kernels give these their repeats before their mask.
#define TILERY_CANN_PART_REDUCE(Name, op, part)                                               \
  template <class T, bool kSetMask = true>                                                    \
  void Name(const LocalTensor<T>& dst, const LocalTensor<T>& src, int32_t repeats,            \
            const tilery::cann::Mask& mask, int32_t dst_stride, int32_t block_stride,         \
            int32_t repeat_stride) {                                                          \
    tilery::cann::reduce_groups(                                                              \
        #Name, tilery::cann::Op::op, tilery::cann::Group::part, dst.operand(), src.operand(), \
        {mask, repeats, kSetMask, {1, dst_stride}, {block_stride, repeat_stride}});           \
  }
TILERY_CANN_PART_REDUCE(BlockReduceSum, Add, block)
TILERY_CANN_PART_REDUCE(BlockReduceMax, Max, block)
TILERY_CANN_PART_REDUCE(BlockReduceMin, Min, block)
TILERY_CANN_PART_REDUCE(PairReduceSum, Add, pair)

struct SumParams {
  uint32_t outter = 1;
  uint32_t inner = 0;
  uint32_t n = 0;
};

template <class T, int32_t kAxis = -1, bool kReusesSource = false, bool kIsBasicBlock = false>
void Sum(const LocalTensor<T>& dst, const LocalTensor<T>& src,
         const LocalTensor<uint8_t>& /*scratch*/, const SumParams& p) {
  tilery::cann::reduce_rows("Sum", tilery::cann::Op::Add, dst.operand(), src.operand(),
                            {p.outter, p.n, p.inner}, true);
}

template <class T, int32_t kAxis = -1, bool kReusesSource = false, bool kIsBasicBlock = false>
void Sum(const LocalTensor<T>& dst, const LocalTensor<T>& src, const SumParams& p) {
  const int64_t partial_sums = (p.n * sizeof(T) + 255) / 256;
  if (partial_sums > 1) tilery::cann::scratch_region("Sum", partial_sums * sizeof(T));
  Sum(dst, src, {}, p);
}

}  // namespace AscendC
