// Library functions. Without a scratch argument, each takes all UB above the pipe's last buffer.
#pragma once

#include "tilery_cann/device/elementwise.hpp"

namespace AscendC {

// With and without scratch, and with and without a count.
#define TILERY_CANN_LIBRARY_CALL(Name, operands, first, second)                             \
  template <class T, bool kReusesSource = false>                                            \
  void Name(const LocalTensor<T>& dst, TILERY_CANN_EXPAND operands,                         \
            const LocalTensor<uint8_t>& /*scratch*/, uint32_t count = ~0U) {                \
    tilery::cann::apply(#Name, tilery::cann::Op::Name, dst.operand(), first, second,        \
                        {count == ~0U ? dst.GetSize() : count});                            \
  }                                                                                         \
  template <class T, bool kReusesSource = false>                                            \
  void Name(const LocalTensor<T>& dst, TILERY_CANN_EXPAND operands, uint32_t count = ~0U) { \
    tilery::cann::scratch_region(#Name, 1);                                                 \
    tilery::cann::apply(#Name, tilery::cann::Op::Name, dst.operand(), first, second,        \
                        {count == ~0U ? dst.GetSize() : count});                            \
  }

#define TILERY_CANN_FUNCTION(Name) \
  TILERY_CANN_LIBRARY_CALL(Name, (const LocalTensor<T>& a), a.operand(), {})

#define TILERY_CANN_FUNCTION_OF_TWO(Name)                                                         \
  TILERY_CANN_LIBRARY_CALL(Name, (const LocalTensor<T>& a, const LocalTensor<T>& b), a.operand(), \
                           b.operand())

TILERY_CANN_FUNCTION(Acos)
TILERY_CANN_FUNCTION(Acosh)
TILERY_CANN_FUNCTION(Asin)
TILERY_CANN_FUNCTION(Asinh)
TILERY_CANN_FUNCTION(Atan)
TILERY_CANN_FUNCTION(Atanh)
TILERY_CANN_FUNCTION(Ceil)
TILERY_CANN_FUNCTION(Cos)
TILERY_CANN_FUNCTION(Cosh)
TILERY_CANN_FUNCTION(Erf)
TILERY_CANN_FUNCTION(Erfc)
TILERY_CANN_FUNCTION(Floor)
TILERY_CANN_FUNCTION(Log)
TILERY_CANN_FUNCTION(Log10)
TILERY_CANN_FUNCTION(Log2)
TILERY_CANN_FUNCTION(Round)
TILERY_CANN_FUNCTION(Sigmoid)
TILERY_CANN_FUNCTION(Sign)
TILERY_CANN_FUNCTION(Sin)
TILERY_CANN_FUNCTION(Sinh)
TILERY_CANN_FUNCTION(Tan)
TILERY_CANN_FUNCTION(Tanh)
TILERY_CANN_FUNCTION(Trunc)

TILERY_CANN_FUNCTION_OF_TWO(Fmod)
TILERY_CANN_FUNCTION_OF_TWO(Power)
TILERY_CANN_FUNCTION_OF_TWO(Xor)
TILERY_CANN_LIBRARY_CALL(Power, (const LocalTensor<T>& a, tilery::cann::Scalar<T> b), a.operand(),
                         tilery::cann::scalar_operand(b))
TILERY_CANN_LIBRARY_CALL(Power, (tilery::cann::Scalar<T> a, const LocalTensor<T>& b),
                         tilery::cann::scalar_operand(a), b.operand())

}  // namespace AscendC
