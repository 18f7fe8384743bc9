// The rounding helpers of Ops::Base. None of them traps on a zero.
#pragma once

#include <limits>

namespace Ops::Base {

template <class T>
constexpr T FloorDiv(T x, T y) {
  return y == 0 ? x : x / y;
}

template <class T>
constexpr T CeilDiv(T x, T y) {
  if (y == 0) return x;
  const bool is_rounded_down = x % y != 0 && (x > 0) == (y > 0);
  return x / y + (is_rounded_down ? 1 : 0);
}

template <class T>
constexpr T FloorAlign(T x, T align) {
  return align == 0 ? 0 : x / align * align;
}

template <class T>
constexpr T CeilAlign(T x, T align) {
  T aligned = 0;
  const bool overflows = __builtin_mul_overflow(CeilDiv(x, align), align, &aligned);
  return overflows ? std::numeric_limits<T>::max() : aligned;
}

}  // namespace Ops::Base
