// The vector layer for AVX2, with or without AVX-VNNI. simd/portable.hpp says what each function
// does.
#pragma once

#include <immintrin.h>

#include "simd/types.hpp"

#ifdef TILERY_EMULATE_DOT
#include "emulated_dot.hpp"
#endif

namespace tilery::TILERY_ISA {

template <class V>
TILERY_INLINE __m256i native(V vector) {
  return bits_as<__m256i>(vector);
}

TILERY_INLINE F32 multiply_add(F32 a, F32 b, F32 c) { return _mm256_fmadd_ps(a, b, c); }
TILERY_INLINE F32 max(F32 a, F32 b) { return _mm256_max_ps(a, b); }
TILERY_INLINE F32 min(F32 a, F32 b) { return _mm256_min_ps(a, b); }

TILERY_INLINE U32 widen(LaneHalves halves) {
  return bits_as<U32>(_mm256_cvtepu16_epi32(bits_as<__m128i>(halves)));
}

TILERY_INLINE I32 widen_signed(LaneBytes bytes) {
  return bits_as<I32>(_mm256_cvtepi8_epi32(_mm_cvtsi64_si128(bits_as<int64_t>(bytes))));
}

TILERY_INLINE I32 widen_unsigned(LaneBytes bytes) {
  return bits_as<I32>(_mm256_cvtepu8_epi32(_mm_cvtsi64_si128(bits_as<int64_t>(bytes))));
}

TILERY_INLINE I16 widen_to_halves(LaneHalves bytes) {
  return bits_as<I16>(_mm256_cvtepi8_epi16(bits_as<__m128i>(bytes)));
}

TILERY_INLINE uint64_t nonzero_bytes(U8 bytes) {
  return ~static_cast<uint32_t>(_mm256_movemask_epi8(native(bytes == 0)));
}

TILERY_INLINE LaneHalves narrow_to_halves(U32 words) {
  const __m256i low = native(words & 0xffff);
  return bits_as<LaneHalves>(
      _mm_packus_epi32(_mm256_castsi256_si128(low), _mm256_extracti128_si256(low, 1)));
}

TILERY_INLINE LaneBytes narrow_to_bytes(U32 words) {
  const auto halves = bits_as<__m128i>(narrow_to_halves(words & 0xff));
  return bits_as<LaneBytes>(_mm_cvtsi128_si64(_mm_packus_epi16(halves, halves)));
}

TILERY_INLINE F32 from_float16(LaneHalves halves) {
  return _mm256_cvtph_ps(bits_as<__m128i>(halves));
}

TILERY_INLINE LaneHalves to_float16(F32 values) {
  return bits_as<LaneHalves>(_mm256_cvtps_ph(values, _MM_FROUND_TO_NEAREST_INT));
}

TILERY_INLINE U8 load_table(const void* from) {
  return bits_as<U8>(_mm256_broadcastsi128_si256(load<__m128i>(from)));
}

TILERY_INLINE U8 look_up(U8 table, U8 indices) {
  return bits_as<U8>(_mm256_shuffle_epi8(native(table), native(indices)));
}

TILERY_INLINE U32 dot_halves(U32 sums, I16 a, I16 b) {
  return sums + bits_as<U32>(_mm256_madd_epi16(native(a), native(b)));
}

TILERY_INLINE U32 sum_halves(I16 halves) {
  return bits_as<U32>(_mm256_madd_epi16(native(halves), native(I16{} + 1)));
}

TILERY_INLINE I16 dot_byte_pairs(U8 unsigned_bytes, U8 signed_bytes) {
  return bits_as<I16>(_mm256_maddubs_epi16(native(unsigned_bytes), native(signed_bytes)));
}

TILERY_INLINE U32 dot_bytes(U32 sums, U8 unsigned_bytes, U8 signed_bytes) {
#if defined(__AVXVNNI__) || defined(TILERY_EMULATE_DOT)
  return bits_as<U32>(
      _mm256_dpbusd_avx_epi32(native(sums), native(unsigned_bytes), native(signed_bytes)));
#else
  return sums + sum_halves(dot_byte_pairs(unsigned_bytes, signed_bytes));
#endif
}

TILERY_INLINE void stream(void* to, U8 bytes) {
  _mm256_stream_si256(static_cast<__m256i*>(to), native(bytes));
}

TILERY_INLINE void finish_streaming() { _mm_sfence(); }

}  // namespace tilery::TILERY_ISA
