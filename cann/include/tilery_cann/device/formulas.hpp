// Vector calls that are written as `dst = a + b` or `bits = a < b`, on whole tensors.
#pragma once

#include "tilery_cann/device/elementwise.hpp"

namespace AscendC {

#define TILERY_CANN_FORMULA(sign, call)                                  \
  template <class T>                                                     \
  auto operator sign(const LocalTensor<T>& a, const LocalTensor<T>& b) { \
    return tilery::cann::Deferred{[a, b](const auto& dst) { call; }};    \
  }

TILERY_CANN_FORMULA(+, Add(dst, a, b, dst.GetSize()))
TILERY_CANN_FORMULA(-, Sub(dst, a, b, dst.GetSize()))
TILERY_CANN_FORMULA(*, Mul(dst, a, b, dst.GetSize()))
TILERY_CANN_FORMULA(/, Div(dst, a, b, dst.GetSize()))
TILERY_CANN_FORMULA(&, And(dst, a, b, dst.GetSize()))
TILERY_CANN_FORMULA(|, Or(dst, a, b, dst.GetSize()))

TILERY_CANN_FORMULA(<, Compare(dst, a, b, CMPMODE::LT, a.GetSize()))
TILERY_CANN_FORMULA(>, Compare(dst, a, b, CMPMODE::GT, a.GetSize()))
TILERY_CANN_FORMULA(==, Compare(dst, a, b, CMPMODE::EQ, a.GetSize()))
TILERY_CANN_FORMULA(<=, Compare(dst, a, b, CMPMODE::LE, a.GetSize()))
TILERY_CANN_FORMULA(>=, Compare(dst, a, b, CMPMODE::GE, a.GetSize()))
TILERY_CANN_FORMULA(!=, Compare(dst, a, b, CMPMODE::NE, a.GetSize()))

}  // namespace AscendC
