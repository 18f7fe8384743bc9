// The bits of the two 16-bit float types. Ties round to even.
#pragma once

#include <cstdint>

namespace tilery::cann {

constexpr uint32_t bits_of(float value) { return __builtin_bit_cast(uint32_t, value); }
constexpr float float_from_bits(uint32_t bits) { return __builtin_bit_cast(float, bits); }

constexpr float from_half(uint16_t bits) {
  const uint32_t sign = (bits & 0x8000U) << 16;
  const uint32_t rest = bits & 0x7FFFU;
  if (rest >= 0x7C00) return float_from_bits(sign | 0x7F800000 | rest << 13);
  if (rest >= 0x400) return float_from_bits(sign | ((rest << 13) + (112U << 23)));
  return float_from_bits(sign | bits_of(static_cast<float>(rest) * 0x1p-24F));
}

constexpr uint16_t to_half(float value) {
  const uint32_t sign = bits_of(value) >> 16 & 0x8000;
  const uint32_t rest = bits_of(value) & 0x7FFFFFFF;
  if (rest > 0x7F800000) return sign | 0x7E00;
  if (rest >= bits_of(65520.0F)) return sign | 0x7C00;
  // Floats near 0.5 are spaced as subnormal halves are, so this sum does the rounding.
  if (rest < bits_of(0x1p-14F)) return sign | (bits_of(float_from_bits(rest) + 0.5F) & 0x7FF);
  return sign | (rest - (112U << 23) + 0xFFF + (rest >> 13 & 1)) >> 13;
}

constexpr float from_bfloat16(uint16_t bits) { return float_from_bits(uint32_t{bits} << 16); }

constexpr uint16_t to_bfloat16(float value) {
  const uint32_t bits = bits_of(value);
  if ((bits & 0x7FFFFFFF) > 0x7F800000) return bits >> 16 | 0x40;
  return (bits + 0x7FFF + (bits >> 16 & 1)) >> 16;
}

}  // namespace tilery::cann
