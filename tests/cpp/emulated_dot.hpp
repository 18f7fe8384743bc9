// VPDPBUSD and VDPBF16PS as Intel's manual defines them, in plain AVX2 or AVX-512. Everything
// around them in the VNNI and BF16 kernels can then be tested on a CPU that lacks them.
#pragma once

#include <immintrin.h>

namespace tilery::TILERY_ISA {

#ifndef __AVX512F__
// AVX-512 has the same instruction in another encoding, which is used where the CPU has it.
inline __m256i emulated_dpbusd(__m256i sums, __m256i unsigned_bytes, __m256i signed_bytes) {
  if (__builtin_cpu_supports("avx512vnni") && __builtin_cpu_supports("avx512vl")) {
    asm volatile("%{evex%} vpdpbusd %2, %1, %0"
                 : "+x"(sums)
                 : "x"(unsigned_bytes), "x"(signed_bytes));
    return sums;
  }
  for (int shift = 0; shift < 32; shift += 8) {
    const __m256i a = _mm256_srli_epi32(_mm256_slli_epi32(unsigned_bytes, shift), 24);
    const __m256i b = _mm256_srai_epi32(_mm256_slli_epi32(signed_bytes, shift), 24);
    sums = _mm256_add_epi32(sums, _mm256_mullo_epi32(a, b));
  }
  return sums;
}
#else
inline __m512i emulated_dpbusd(__m512i sums, __m512i unsigned_bytes, __m512i signed_bytes) {
  for (unsigned shift = 0; shift < 32; shift += 8) {
    const __m512i a = _mm512_srli_epi32(_mm512_slli_epi32(unsigned_bytes, shift), 24);
    const __m512i b = _mm512_srai_epi32(_mm512_slli_epi32(signed_bytes, shift), 24);
    sums = _mm512_add_epi32(sums, _mm512_mullo_epi32(a, b));
  }
  return sums;
}

// The upper pair is added first, and subnormal inputs count as zero. The instruction also flushes
// subnormal sums, which this does not.
inline __m512 emulated_dpbf16(__m512 sums, __m512bh a, __m512bh b) {
  const auto flushed = [](U32 bits) {
    return bits_as<__m512>((bits & 0x7f800000) == 0 ? 0 : bits);
  };
  const auto upper = [&](__m512bh pairs) { return flushed(bits_as<U32>(pairs) >> 16 << 16); };
  const auto lower = [&](__m512bh pairs) { return flushed(bits_as<U32>(pairs) << 16); };
  return _mm512_fmadd_ps(lower(a), lower(b), _mm512_fmadd_ps(upper(a), upper(b), sums));
}
#endif

}  // namespace tilery::TILERY_ISA

// NOLINTBEGIN(bugprone-reserved-identifier)
#undef _mm256_dpbusd_avx_epi32
#define _mm256_dpbusd_avx_epi32 emulated_dpbusd
#define _mm512_dpbusd_epi32 emulated_dpbusd
#define _mm512_dpbf16_ps emulated_dpbf16
// NOLINTEND(bugprone-reserved-identifier)
