// Vector calls that work element by element. Each takes a count, or a mask and repeats.
#pragma once

#include "tilery_cann/device/repeats.hpp"

namespace AscendC {

// Defines both forms of a call. `operands` are its parameters before the count, in parentheses.
// The statement that follows them does the work, on `extent`.
#define TILERY_CANN_EXPAND(...) __VA_ARGS__
#define TILERY_CANN_VECTOR_CALL(types, Name, operands, RepeatParams, ...)                 \
  template <TILERY_CANN_EXPAND types, bool kSetMask = true>                               \
  void Name(TILERY_CANN_EXPAND operands, int32_t count) {                                 \
    const tilery::cann::Extent extent{count};                                             \
    __VA_ARGS__;                                                                          \
  }                                                                                       \
  template <TILERY_CANN_EXPAND types, bool kSetMask = true>                               \
  void Name(TILERY_CANN_EXPAND operands, const tilery::cann::Mask& mask, uint8_t repeats, \
            const RepeatParams& strides) {                                                \
    const tilery::cann::Extent extent = strides.over(mask, repeats, kSetMask);            \
    __VA_ARGS__;                                                                          \
  }

#define TILERY_CANN_APPLY(Name, op, second) \
  tilery::cann::apply(#Name, tilery::cann::Op::op, dst.operand(), a.operand(), second, extent)

#define TILERY_CANN_UNARY(Name, op)                                                              \
  TILERY_CANN_VECTOR_CALL((class T), Name, (const LocalTensor<T>& dst, const LocalTensor<T>& a), \
                          UnaryRepeatParams, TILERY_CANN_APPLY(Name, op, {}))

#define TILERY_CANN_BINARY(Name)                                                     \
  TILERY_CANN_VECTOR_CALL(                                                           \
      (class T), Name,                                                               \
      (const LocalTensor<T>& dst, const LocalTensor<T>& a, const LocalTensor<T>& b), \
      BinaryRepeatParams, TILERY_CANN_APPLY(Name, Name, b.operand()))

#define TILERY_CANN_WITH_SCALAR(Name, op)                                              \
  TILERY_CANN_VECTOR_CALL(                                                             \
      (class T), Name,                                                                 \
      (const LocalTensor<T>& dst, const LocalTensor<T>& a, tilery::cann::Scalar<T> b), \
      UnaryRepeatParams, TILERY_CANN_APPLY(Name, op, tilery::cann::scalar_operand(b)))

#define TILERY_CANN_COMPARE_SCALAR(Name)                                           \
  TILERY_CANN_VECTOR_CALL((class T, class Bits), Name,                             \
                          (const LocalTensor<Bits>& bits, const LocalTensor<T>& a, \
                           tilery::cann::Scalar<T> b, CMPMODE mode),               \
                          UnaryRepeatParams,                                       \
                          tilery::cann::compare(bits.operand(), a.operand(),       \
                                                tilery::cann::scalar_operand(b), mode, extent))

TILERY_CANN_UNARY(Abs, Abs)
TILERY_CANN_UNARY(Exp, Exp)
TILERY_CANN_UNARY(Ln, Log)
TILERY_CANN_UNARY(Not, Not)
TILERY_CANN_UNARY(Reciprocal, Reciprocal)
TILERY_CANN_UNARY(Relu, Relu)
TILERY_CANN_UNARY(Rsqrt, Rsqrt)
TILERY_CANN_UNARY(Sqrt, Sqrt)

TILERY_CANN_BINARY(Add)
TILERY_CANN_BINARY(AddRelu)
TILERY_CANN_BINARY(And)
TILERY_CANN_BINARY(Div)
TILERY_CANN_BINARY(FusedMulAdd)
TILERY_CANN_BINARY(Max)
TILERY_CANN_BINARY(Min)
TILERY_CANN_BINARY(Mul)
TILERY_CANN_BINARY(Or)
TILERY_CANN_BINARY(Sub)
TILERY_CANN_BINARY(SubRelu)

TILERY_CANN_WITH_SCALAR(Adds, Add)
TILERY_CANN_WITH_SCALAR(Ands, And)
TILERY_CANN_WITH_SCALAR(Divs, Div)
TILERY_CANN_WITH_SCALAR(LeakyRelu, LeakyRelu)
TILERY_CANN_WITH_SCALAR(Maxs, Max)
TILERY_CANN_WITH_SCALAR(Mins, Min)
TILERY_CANN_WITH_SCALAR(Muls, Mul)
TILERY_CANN_WITH_SCALAR(Ors, Or)
TILERY_CANN_WITH_SCALAR(ShiftLeft, ShiftLeft)
TILERY_CANN_WITH_SCALAR(ShiftRight, ShiftRight)
TILERY_CANN_WITH_SCALAR(Subs, Sub)

TILERY_CANN_COMPARE_SCALAR(CompareScalar)
TILERY_CANN_COMPARE_SCALAR(Compares)

// Some callers name only the type of the bits.
template <class Bits, class T, class = std::enable_if_t<!std::is_same_v<Bits, T>>>
void CompareScalar(const LocalTensor<tilery::cann::Scalar<Bits>>& bits, const LocalTensor<T>& a,
                   tilery::cann::Scalar<T> b, CMPMODE mode, int32_t count) {
  Compares(bits, a, b, mode, count);
}

// dst = a * b + c, rounded once.
template <class T>
void Fma(const LocalTensor<T>& dst, const LocalTensor<T>& a, const LocalTensor<T>& b,
         const LocalTensor<T>& c, int32_t count) {
  tilery::cann::apply("Fma", tilery::cann::Op::MulAddDst, dst.operand(), a.operand(), b.operand(),
                      {count}, c.operand());
}

TILERY_CANN_VECTOR_CALL((class T, class U), Axpy,
                        (const LocalTensor<T>& dst, const LocalTensor<U>& a,
                         tilery::cann::Scalar<U> b),
                        UnaryRepeatParams,
                        TILERY_CANN_APPLY(Axpy, MulAddDst, tilery::cann::scalar_operand(b)))

TILERY_CANN_VECTOR_CALL((class T, class U), MulAddDst,
                        (const LocalTensor<T>& dst, const LocalTensor<U>& a,
                         const LocalTensor<U>& b),
                        BinaryRepeatParams, TILERY_CANN_APPLY(MulAddDst, MulAddDst, b.operand()))

TILERY_CANN_VECTOR_CALL((class T, class U), Cast,
                        (const LocalTensor<T>& dst, const LocalTensor<U>& src, RoundMode mode),
                        UnaryRepeatParams,
                        tilery::cann::convert(dst.operand(), src.operand(), mode, extent))

TILERY_CANN_VECTOR_CALL((class T, class Bits), Compare,
                        (const LocalTensor<Bits>& bits, const LocalTensor<T>& a,
                         const LocalTensor<T>& b, CMPMODE mode),
                        BinaryRepeatParams,
                        tilery::cann::compare(bits.operand(), a.operand(), b.operand(), mode,
                                              extent))

TILERY_CANN_VECTOR_CALL((class T, class Bits), Select,
                        (const LocalTensor<T>& dst, const LocalTensor<Bits>& bits,
                         const LocalTensor<T>& a, const LocalTensor<T>& b, SELMODE mode),
                        BinaryRepeatParams,
                        tilery::cann::choose(dst.operand(), bits.operand(), a.operand(),
                                             b.operand(), mode, extent))

TILERY_CANN_VECTOR_CALL((class T, class Bits), Select,
                        (const LocalTensor<T>& dst, const LocalTensor<Bits>& bits,
                         const LocalTensor<T>& a, tilery::cann::Scalar<T> b, SELMODE mode),
                        BinaryRepeatParams,
                        tilery::cann::choose(dst.operand(), bits.operand(), a.operand(),
                                             tilery::cann::scalar_operand(b), mode, extent))

template <class T, bool kSetMask = true>
void Duplicate(const LocalTensor<T>& dst, tilery::cann::Scalar<T> value, int32_t count) {
  tilery::cann::apply("Duplicate", tilery::cann::Op::Copy, dst.operand(),
                      tilery::cann::scalar_operand(value), {}, {count});
}

template <class T, bool kSetMask = true>
void Duplicate(const LocalTensor<T>& dst, tilery::cann::Scalar<T> value,
               const tilery::cann::Mask& mask, uint8_t repeats, uint16_t block_stride,
               uint8_t repeat_stride) {
  tilery::cann::apply("Duplicate", tilery::cann::Op::Copy, dst.operand(),
                      tilery::cann::scalar_operand(value), {},
                      {mask, repeats, kSetMask, {block_stride, repeat_stride}});
}

// What a Cast from int32 to half multiplies by.
inline void SetDeqScale(half scale) { tilery::cann::set_cast_scale(scale); }

struct CopyRepeatParams {
  CopyRepeatParams() = default;
  CopyRepeatParams(uint16_t dst_block, uint16_t src_block, uint16_t dst_repeat, uint16_t src_repeat)
      : dstStride(dst_block),
        srcStride(src_block),
        dstRepeatSize(dst_repeat),
        srcRepeatSize(src_repeat) {}

  uint16_t dstStride = 1;
  uint16_t srcStride = 1;
  uint16_t dstRepeatSize = 8;
  uint16_t srcRepeatSize = 8;
};

template <class T, bool kSetMask = true>
void Copy(const LocalTensor<T>& dst, const LocalTensor<T>& src, const tilery::cann::Mask& mask,
          uint8_t repeats, const CopyRepeatParams& p) {
  tilery::cann::apply(
      "Copy", tilery::cann::Op::Copy, dst.operand(), src.operand(), {},
      {mask, repeats, kSetMask, {p.dstStride, p.dstRepeatSize}, {p.srcStride, p.srcRepeatSize}});
}

}  // namespace AscendC
