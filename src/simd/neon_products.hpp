// The products that NEON's register tiles are made of. Bytes are signed in both operands.
#pragma once

#include "simd/neon.hpp"

namespace tilery::TILERY_ISA {

// A 32-bit word in the first lane of a register. Spreading it over the lanes would take a slot in
// the pipes that multiply, whereas each product can read it where it lies. The compilers prefer to
// spread it, so those products are written as instructions.
struct Lane {
  float word;
};

// As simd/vector.hpp describes it.
template <class V>
TILERY_INLINE Lane broadcast(const void* from) {
  return {load<float>(from)};
}

TILERY_INLINE F32 multiply_add(Lane a, F32 b, F32 c) {
  asm("fmla %0.4s, %1.4s, %2.s[0]" : "+w"(c) : "w"(b), "w"(a.word));
  return c;
}

#ifdef __ARM_FEATURE_BF16_VECTOR_ARITHMETIC
// sums + both products of the bfloat16 pairs in each lane. It rounds to odd, and takes subnormal
// numbers for zero.
TILERY_INLINE F32 dot_pairs(F32 a, F32 b, F32 sums) {
  return vbfdotq_f32(sums, vreinterpretq_bf16_f32(a), vreinterpretq_bf16_f32(b));
}

TILERY_INLINE F32 dot_pairs(Lane a, F32 b, F32 sums) {
  asm("bfdot %0.4s, %1.8h, %2.2h[0]" : "+w"(sums) : "w"(b), "w"(a.word));
  return sums;
}
#endif

#ifdef __ARM_FEATURE_DOTPROD
// sums + the four products of bytes in each lane.
TILERY_INLINE U32 dot_bytes(U32 sums, U8 a, U8 b) {
  return bits_as<U32>(vdotq_s32(bits_as<I32>(sums), bits_as<int8x16_t>(a), bits_as<int8x16_t>(b)));
}

TILERY_INLINE U32 dot_bytes(U32 sums, U8 a, Lane b) {
  asm("sdot %0.4s, %1.16b, %2.4b[0]" : "+w"(sums) : "w"(a), "w"(b.word));
  return sums;
}
#else
// The first two bytes of each lane, and then the last two of each.
TILERY_INLINE U8 deal_pairs(U8 bytes) {
  return look_up(bytes, U8{0, 1, 4, 5, 8, 9, 12, 13, 2, 3, 6, 7, 10, 11, 14, 15});
}

// dot_bytes() of operands that have been through deal_pairs(). The sum of two products fits 16 bits
// unless both are -128 * -128; where that cannot happen, it saves one instruction of four.
template <bool kAnyBytes>
TILERY_INLINE U32 dot_dealt_bytes(U32 sums, U8 a, U8 b) {
  const auto x = bits_as<int8x16_t>(a);
  const auto y = bits_as<int8x16_t>(b);
  const I16 first = vmull_s8(vget_low_s8(x), vget_low_s8(y));
  if constexpr (kAnyBytes) {
    return bits_as<U32>(vpadalq_s16(vpadalq_s16(bits_as<I32>(sums), first), vmull_high_s8(x, y)));
  } else {
    return bits_as<U32>(vpadalq_s16(bits_as<I32>(sums), vmlal_high_s8(first, x, y)));
  }
}

TILERY_INLINE U32 dot_bytes(U32 sums, U8 a, U8 b) {
  return dot_dealt_bytes<true>(sums, deal_pairs(a), deal_pairs(b));
}
#endif

#ifdef __ARM_FEATURE_MATMUL_INT8
// Each operand is two rows of 8 bytes. Lane 2 * i + j gains a's row i times b's row j.
// Only where kHasBlockDot.
TILERY_INLINE U32 dot_blocks(U32 sums, U8 a, U8 b) {
  asm("smmla %0.4s, %1.16b, %2.16b" : "+w"(sums) : "w"(a), "w"(b));
  return sums;
}
#endif

}  // namespace tilery::TILERY_ISA
