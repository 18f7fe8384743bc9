// The vector layer for AVX-512, with or without VNNI and BF16. simd/portable.hpp says what each
// function does.
#pragma once

// g++ 12 warns about the placeholder operands inside its own intrinsics.
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wuninitialized"
#ifndef __clang__
#pragma GCC diagnostic ignored "-Wmaybe-uninitialized"
#endif
#include <immintrin.h>
#pragma GCC diagnostic pop

#include "simd/types.hpp"

#ifdef TILERY_EMULATE_DOT
#include "emulated_dot.hpp"
#endif

namespace tilery::TILERY_ISA {

template <class V>
TILERY_INLINE __m512i native(V vector) {
  return bits_as<__m512i>(vector);
}

TILERY_INLINE F32 multiply_add(F32 a, F32 b, F32 c) { return _mm512_fmadd_ps(a, b, c); }
TILERY_INLINE F32 max(F32 a, F32 b) { return _mm512_max_ps(a, b); }
TILERY_INLINE F32 min(F32 a, F32 b) { return _mm512_min_ps(a, b); }

TILERY_INLINE U32 widen(LaneHalves halves) {
  return bits_as<U32>(_mm512_cvtepu16_epi32(bits_as<__m256i>(halves)));
}

TILERY_INLINE I32 widen_signed(LaneBytes bytes) {
  return bits_as<I32>(_mm512_cvtepi8_epi32(bits_as<__m128i>(bytes)));
}

TILERY_INLINE I32 widen_unsigned(LaneBytes bytes) {
  return bits_as<I32>(_mm512_cvtepu8_epi32(bits_as<__m128i>(bytes)));
}

TILERY_INLINE I16 widen_to_halves(LaneHalves bytes) {
  return bits_as<I16>(_mm512_cvtepi8_epi16(bits_as<__m256i>(bytes)));
}

TILERY_INLINE uint64_t nonzero_bytes(U8 bytes) {
  return _mm512_test_epi8_mask(native(bytes), native(bytes));
}

TILERY_INLINE LaneHalves narrow_to_halves(U32 words) {
  return bits_as<LaneHalves>(_mm512_cvtepi32_epi16(native(words)));
}

TILERY_INLINE LaneBytes narrow_to_bytes(U32 words) {
  return bits_as<LaneBytes>(_mm512_cvtepi32_epi8(native(words)));
}

TILERY_INLINE F32 from_float16(LaneHalves halves) {
  return _mm512_cvtph_ps(bits_as<__m256i>(halves));
}

TILERY_INLINE LaneHalves to_float16(F32 values) {
  return bits_as<LaneHalves>(_mm512_cvtps_ph(values, _MM_FROUND_TO_NEAREST_INT));
}

TILERY_INLINE U8 load_table(const void* from) {
  return bits_as<U8>(_mm512_broadcast_i32x4(load<__m128i>(from)));
}

TILERY_INLINE U8 look_up(U8 table, U8 indices) {
  return bits_as<U8>(_mm512_shuffle_epi8(native(table), native(indices)));
}

TILERY_INLINE U32 dot_halves(U32 sums, I16 a, I16 b) {
#ifdef __AVX512VNNI__
  return bits_as<U32>(_mm512_dpwssd_epi32(native(sums), native(a), native(b)));
#else
  return sums + bits_as<U32>(_mm512_madd_epi16(native(a), native(b)));
#endif
}

TILERY_INLINE U32 sum_halves(I16 halves) {
  return bits_as<U32>(_mm512_madd_epi16(native(halves), native(I16{} + 1)));
}

TILERY_INLINE I16 dot_byte_pairs(U8 unsigned_bytes, U8 signed_bytes) {
  return bits_as<I16>(_mm512_maddubs_epi16(native(unsigned_bytes), native(signed_bytes)));
}

#if defined(__AVX512VNNI__) || defined(TILERY_EMULATE_DOT)
TILERY_INLINE U32 dot_bytes(U32 sums, U8 unsigned_bytes, U8 signed_bytes) {
  return bits_as<U32>(
      _mm512_dpbusd_epi32(native(sums), native(unsigned_bytes), native(signed_bytes)));
}
#else
TILERY_INLINE U32 dot_bytes(U32 sums, U8 unsigned_bytes, U8 signed_bytes) {
  return sums + sum_halves(dot_byte_pairs(unsigned_bytes, signed_bytes));
}
#endif

#if defined(__AVX512BF16__) || defined(TILERY_EMULATE_DOT)
// sums + both products of the bfloat16 pairs in each lane. Only where kHasPairDot.
TILERY_INLINE F32 dot_pairs(F32 a, F32 b, F32 sums) {
  return _mm512_dpbf16_ps(sums, bits_as<__m512bh>(a), bits_as<__m512bh>(b));
}
#endif

TILERY_INLINE void stream(void* to, U8 bytes) {
  _mm512_stream_si512(static_cast<__m512i*>(to), native(bytes));
}

TILERY_INLINE void finish_streaming() { _mm_sfence(); }

// The rest are one or two instructions here. simd/vector.hpp has them for the other layers.
TILERY_INLINE uint32_t lanes_below(I64 a, I64 b) {
  return _mm512_cmplt_epi64_mask(native(a), native(b));
}
TILERY_INLINE uint32_t lanes_equal(I64 a, I64 b) {
  return _mm512_cmpeq_epi64_mask(native(a), native(b));
}

TILERY_INLINE I64 pick(I64 low, I64 high, I64 places) {
  return bits_as<I64>(_mm512_permutex2var_epi64(native(low), native(places), native(high)));
}

// By way of a register: compressing straight to memory is very slow on some CPUs.
TILERY_INLINE int64_t compress_store(void* to, I64 values, uint32_t lanes) {
  store(to, _mm512_maskz_compress_epi64(static_cast<__mmask8>(lanes), native(values)));
  return __builtin_popcount(lanes);
}

template <class V>
TILERY_INLINE V load_part(const void* from, int64_t bytes) {
  const __m512i whole = _mm512_maskz_loadu_epi8(_bzhi_u64(~0ULL, bytes), from);
  return load<V>(&whole);
}

template <class V>
TILERY_INLINE void store_part(void* to, V value, int64_t bytes) {
  __m512i whole{};
  store(&whole, value);
  _mm512_mask_storeu_epi8(to, _bzhi_u64(~0ULL, bytes), whole);
}

}  // namespace tilery::TILERY_ISA
