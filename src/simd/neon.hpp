// The vector layer for NEON, with or without the dot-product, i8mm and bf16 extensions.
// simd/portable.hpp says what each function does; the byte products, which differ, are in
// simd/neon_products.hpp.
#pragma once

#include <arm_neon.h>

#include "simd/types.hpp"

namespace tilery::TILERY_ISA {

TILERY_INLINE F32 multiply_add(F32 a, F32 b, F32 c) { return vfmaq_f32(c, a, b); }

// Neither fmax nor fmaxnm treats NaN as the contract asks.
TILERY_INLINE F32 max(F32 a, F32 b) { return a > b ? a : b; }
TILERY_INLINE F32 min(F32 a, F32 b) { return a < b ? a : b; }

TILERY_INLINE U32 widen(LaneHalves halves) { return vmovl_u16(halves); }

TILERY_INLINE I16 widen_to_halves(LaneHalves bytes) { return vmovl_s8(bits_as<int8x8_t>(bytes)); }

TILERY_INLINE I32 widen_signed(LaneBytes bytes) {
  I16 halves;  // An intrinsic would first have to fill the lanes that nothing reads.
  asm("sxtl %0.8h, %1.8b" : "=w"(halves) : "w"(bits_as<float>(bytes)));
  return vmovl_s16(vget_low_s16(halves));
}

TILERY_INLINE I32 widen_unsigned(LaneBytes bytes) { return widen_signed(bytes) & 255; }

TILERY_INLINE uint64_t nonzero_bytes(U8 bytes) {
  const U8 bits = vtstq_u8(bytes, bytes) & bits_as<U8>(vdupq_n_u64(0x8040201008040201));
  return vaddv_u8(vget_low_u8(bits)) | uint64_t{vaddv_u8(vget_high_u8(bits))} << 8;
}

TILERY_INLINE LaneHalves narrow_to_halves(U32 words) { return vmovn_u32(words); }

TILERY_INLINE LaneBytes narrow_to_bytes(U32 words) {
  const uint16x4_t halves = vmovn_u32(words);
  const auto bytes = bits_as<uint8x8_t>(halves);
  return bits_as<LaneBytes>(vget_lane_u32(bits_as<uint32x2_t>(vuzp1_u8(bytes, bytes)), 0));
}

TILERY_INLINE F32 from_float16(LaneHalves halves) {
  return vcvt_f32_f16(vreinterpret_f16_u16(halves));
}

TILERY_INLINE LaneHalves to_float16(F32 values) {
  return vreinterpret_u16_f16(vcvt_f16_f32(values));
}

TILERY_INLINE U8 load_table(const void* from) { return load<U8>(from); }
TILERY_INLINE U8 look_up(U8 table, U8 indices) { return vqtbl1q_u8(table, indices); }

TILERY_INLINE U32 dot_halves(U32 sums, I16 a, I16 b) {
  const I32 low = vmull_s16(vget_low_s16(a), vget_low_s16(b));
  return sums + bits_as<U32>(vpaddq_s32(low, vmull_high_s16(a, b)));
}

// A Neoverse core stops allocating lines by itself once it sees whole ones written in a row. So an
// ordinary store streams, as long as nothing prefetches its line.
TILERY_INLINE void stream(void* to, U8 bytes) { store(to, bytes); }
TILERY_INLINE void finish_streaming() {}

// Up to 7 bytes. A call to memcpy() would make the loop around it spill: no vector survives one.
TILERY_INLINE uint64_t load_few(const uint8_t* from, int64_t bytes) {
  uint64_t few = bytes & 1 ? from[bytes & 6] : 0;
  if (bytes & 2) few = few << 16 | load<uint16_t>(from + (bytes & 4));
  if (bytes & 4) few = few << 32 | load<uint32_t>(from);
  return few;
}

TILERY_INLINE void store_few(uint8_t* to, uint64_t few, int64_t bytes) {
  if (bytes & 4) store(to, static_cast<uint32_t>(few));
  if (bytes & 2) store(to + (bytes & 4), static_cast<uint16_t>(few >> (bytes & 4) * 8));
  if (bytes & 1) to[bytes & 6] = static_cast<uint8_t>(few >> (bytes & 6) * 8);
}

// simd/vector.hpp has the rest for the other layers.
template <class V>
TILERY_INLINE V load_part(const void* from, int64_t bytes) {
  const auto* first = static_cast<const uint8_t*>(from);
  if constexpr (sizeof(V) == kVectorBytes) {
    const uint64_t few = load_few(first + (bytes & 8), bytes);
    return bits_as<V>(bytes & 8 ? U64{load<uint64_t>(first), few} : U64{few, 0});
  } else {
    const uint64_t few = load_few(first, bytes);
    return load<V>(&few);
  }
}

template <class V>
TILERY_INLINE void store_part(void* to, V value, int64_t bytes) {
  auto* first = static_cast<uint8_t*>(to);
  if constexpr (sizeof(V) == kVectorBytes) {
    const auto halves = bits_as<U64>(value);
    if (bytes & 8) store<uint64_t>(first, halves[0]);
    store_few(first + (bytes & 8), bytes & 8 ? halves[1] : halves[0], bytes);
  } else {
    uint64_t few = 0;
    store(&few, value);
    store_few(first, few, bytes);
  }
}

TILERY_INLINE I64 pick(I64 low, I64 high, I64 places) {
  const U8 first_bytes = look_up(bits_as<U8>(places), bits_as<U8>(U64{0, 0x0808080808080808})) << 3;
  const U8 bytes = (first_bytes & 24) | bits_as<U8>(vdupq_n_u64(0x0706050403020100));
  return bits_as<I64>(vqtbl2q_u8({bits_as<U8>(low), bits_as<U8>(high)}, bytes));
}

}  // namespace tilery::TILERY_ISA
