// The vector layer in the compiler's generic vectors, for any CPU. The comments here are the
// contract that the other layers meet.
#pragma once

#include "simd/types.hpp"

namespace tilery::TILERY_ISA {

// a * b + c, rounded once or twice.
TILERY_INLINE F32 multiply_add(F32 a, F32 b, F32 c) { return a * b + c; }

// Both give `b` if either is NaN.
TILERY_INLINE F32 max(F32 a, F32 b) { return a > b ? a : b; }
TILERY_INLINE F32 min(F32 a, F32 b) { return a < b ? a : b; }

TILERY_INLINE U32 widen(LaneHalves halves) { return __builtin_convertvector(halves, U32); }

TILERY_INLINE I32 widen_signed(LaneBytes bytes) {
  return bits_as<I32>(__builtin_convertvector(bytes, U32) << 24) >> 24;
}

TILERY_INLINE I32 widen_unsigned(LaneBytes bytes) { return __builtin_convertvector(bytes, I32); }

// Takes signed bytes, though their type is named for its size.
TILERY_INLINE I16 widen_to_halves(LaneHalves bytes) {
  using Bytes [[gnu::vector_size(sizeof bytes)]] = int8_t;
  return __builtin_convertvector(bits_as<Bytes>(bytes), I16);
}

// Bit i says whether byte i is not zero.
TILERY_INLINE uint64_t nonzero_bytes(U8 bytes) {
  uint64_t bits = 0;
  for (int i = 0; i < kVectorBytes; ++i) bits |= uint64_t{bytes[i] != 0} << i;
  return bits;
}

// Each keeps the low bits of every lane.
TILERY_INLINE LaneHalves narrow_to_halves(U32 words) {
  return __builtin_convertvector(words, LaneHalves);
}
TILERY_INLINE LaneBytes narrow_to_bytes(U32 words) {
  return __builtin_convertvector(words, LaneBytes);
}

TILERY_INLINE F32 from_float16(LaneHalves halves) {
  const U32 bits = widen(halves);
  const U32 magnitude = (bits & 0x7fff) << 13;
  const U32 normal = magnitude + (magnitude >= 0x0f800000 ? U32{} + (224U << 23) : 112U << 23);
  const F32 subnormal = __builtin_convertvector(bits_as<I32>(bits & 0x3ff), F32) * 0x1p-24F;
  const U32 value = magnitude < 0x00800000 ? bits_as<U32>(subnormal) : normal;
  return bits_as<F32>(value | (bits & 0x8000) << 16);
}

// To nearest, ties to even.
TILERY_INLINE LaneHalves to_float16(F32 values) {
  const U32 magnitude = bits_as<U32>(values) & 0x7fffffff;
  const U32 normal = (magnitude - (112U << 23) + 0xfff + (magnitude >> 13 & 1)) >> 13;
  // Floats near 0.5 are 2^-24 apart, as float16's subnormals are, so the addition rounds.
  const U32 subnormal = bits_as<U32>(bits_as<F32>(magnitude) + 0.5F) - bits_as<uint32_t>(0.5F);
  U32 half = magnitude < 0x38800000 ? subnormal : normal;
  half = magnitude >= 0x47800000 ? 0x7c00 : half;
  half = magnitude > 0x7f800000 ? 0x7e00 : half;
  return narrow_to_halves(half | (bits_as<U32>(values) >> 16 & 0x8000));
}

// Sixteen bytes, repeated across the vector.
TILERY_INLINE U8 load_table(const void* from) { return load<U8>(from); }

// Each index, below 16, picks a byte from the 16 table bytes that it lies beside.
TILERY_INLINE U8 look_up(U8 table, U8 indices) {
  U8 found;
  for (int i = 0; i < kVectorBytes; ++i) found[i] = table[indices[i]];
  return found;
}

// sums + the two products of signed halves in each lane. Here, and only here, each product must
// fit 16 bits.
TILERY_INLINE U32 dot_halves(U32 sums, I16 a, I16 b) {
  const U32 products = bits_as<U32>(a * b);
  return sums + bits_as<U32>((bits_as<I32>(products << 16) >> 16) + (bits_as<I32>(products) >> 16));
}

TILERY_INLINE U32 sum_halves(I16 halves) { return dot_halves(U32{}, halves, I16{} + 1); }

// The two products of unsigned and signed bytes in each half, added. That must fit 16 bits.
TILERY_INLINE I16 dot_byte_pairs(U8 unsigned_bytes, U8 signed_bytes) {
  const U16 a = bits_as<U16>(unsigned_bytes);
  const I16 b = bits_as<I16>(signed_bytes);
  return bits_as<I16>((a & 0xff) * bits_as<U16>(bits_as<I16>(bits_as<U16>(b) << 8) >> 8) +
                      (a >> 8) * bits_as<U16>(b >> 8));
}

// sums + the four such products in each lane. Unless kHasByteDot, by way of dot_byte_pairs().
TILERY_INLINE U32 dot_bytes(U32 sums, U8 unsigned_bytes, U8 signed_bytes) {
  return sums + sum_halves(dot_byte_pairs(unsigned_bytes, signed_bytes));
}

// A store to an aligned address that need not pass through the caches. Other threads see such
// stores after finish_streaming().
TILERY_INLINE void stream(void* to, U8 bytes) { store(to, bytes); }
TILERY_INLINE void finish_streaming() {}

}  // namespace tilery::TILERY_ISA
