// Functions of single numbers.
#pragma once

#include <limits>

#include "tilery_cann/device/elementwise.hpp"

// The compiler's own functions. As packs, they yield to any of the author's with these names.
inline namespace tilery_builtins {

template <class... T, class = std::enable_if_t<sizeof...(T) == 2>>
constexpr auto min(T... pair) {
  const std::common_type_t<T...> both[] = {static_cast<std::common_type_t<T...>>(pair)...};
  return both[1] < both[0] ? both[1] : both[0];
}

template <class... T, class = std::enable_if_t<sizeof...(T) == 2>>
constexpr auto max(T... pair) {
  const std::common_type_t<T...> both[] = {static_cast<std::common_type_t<T...>>(pair)...};
  return both[0] < both[1] ? both[1] : both[0];
}

template <class... T, class = std::enable_if_t<sizeof...(T) == 1>>
constexpr auto abs(T... one) {
  return ((one < 0 ? -one : one), ...);
}

template <class... T, class = std::enable_if_t<sizeof...(T) == 1>>
constexpr float sqrt(T... one) {
  return __builtin_sqrtf(one...);
}

}  // namespace tilery_builtins

namespace AscendC {

constexpr uint32_t DivCeil(uint32_t a, uint32_t b) { return b == 0 ? 0 : (a + b - 1) / b; }
constexpr uint32_t Ceil(uint32_t a, uint32_t b) { return DivCeil(a, b); }
constexpr int32_t CeilDivision(int32_t a, int32_t b) { return b == 0 ? 0 : (a + b - 1) / b; }
constexpr uint32_t AlignUp(uint32_t a, uint32_t b) { return DivCeil(a, b) * b; }
constexpr float ToFloat(float value) { return value; }
constexpr bfloat16_t ToBfloat16(float value) { return value; }
constexpr float Cast(bfloat16_t value) { return value; }
constexpr bfloat16_t Cast(float value) { return value; }

template <class From, class To>
To GetScalarBitcodeValue(From value) {
  To bits{};
  __builtin_memcpy(&bits, &value, sizeof(To) < sizeof(From) ? sizeof(To) : sizeof(From));
  return bits;
}

template <class From, class To, RoundMode kMode>
To ScalarCast(From value) {
  To result{};
  tilery::cann::convert_scalar(tilery::cann::scalar_operand(result),
                               tilery::cann::scalar_operand(value), kMode);
  return result;
}

template <int kBit>
int64_t ScalarGetCountOfValue(uint64_t bits) {
  return __builtin_popcountll(kBit == 1 ? bits : ~bits);
}

template <int kBit>
int64_t ScalarGetSFFValue(uint64_t bits) {
  return __builtin_ffsll(kBit == 1 ? bits : ~bits) - 1;
}

inline int64_t ScalarCountLeadingZero(uint64_t bits) {
  return bits == 0 ? 64 : __builtin_clzll(bits);
}

template <class T>
struct NumericLimits {
  static constexpr T Infinity() { return __builtin_inff(); }
  static constexpr T NegativeInfinity() { return -__builtin_inff(); }
  static constexpr T QuietNaN() { return __builtin_nanf(""); }
  static constexpr T Max() {
    if constexpr (std::is_same_v<T, half>) return 65504.0F;
    if constexpr (std::is_same_v<T, bfloat16_t>) return 0x1.FEp127F;
    return std::numeric_limits<T>::max();
  }
  static constexpr T Lowest() {
    if constexpr (std::is_integral_v<T>) return std::numeric_limits<T>::min();
    return -Max();
  }

#define TILERY_CANN_FILL_WITH(Name) \
  static void Name(const LocalTensor<T>& dst, uint32_t count) { Duplicate(dst, Name(), count); }
  TILERY_CANN_FILL_WITH(Infinity)
  TILERY_CANN_FILL_WITH(NegativeInfinity)
  TILERY_CANN_FILL_WITH(QuietNaN)
  TILERY_CANN_FILL_WITH(Max)
  TILERY_CANN_FILL_WITH(Lowest)
};

}  // namespace AscendC
