// What dot.hpp gives, for NEON. Its products take signed weights, and are exact for any of them.
#pragma once

#include "ops/lut_matmul/cpu/kernels.hpp"
#include "simd/vector.hpp"

namespace tilery::TILERY_ISA {

inline constexpr bool kAddsPairs = false;
inline constexpr bool kMayBeNarrow = false;

// One instruction with the dot-product extension. Without, four; or three, if no activation is
// -128.
template <bool kAnyActivations>
struct SignedDot {
  using Vector = U32;
  static constexpr int kSteps = 1;
  static constexpr bool kNarrow = false;

  TILERY_INLINE static void pack(std::byte* to, U8 activations) { store(to, activations); }
  TILERY_INLINE static U32 finish(U32 sums) { return sums; }

#ifdef __ARM_FEATURE_DOTPROD
  TILERY_INLINE static Lane word_at(const std::byte* from) { return broadcast<U32>(from); }
  TILERY_INLINE static U8 weights_for(int /*step*/, U8 weights) { return weights; }
  TILERY_INLINE static U32 add(U32 sums, U8 weights, Lane word) {
    return dot_bytes(sums, weights, word);
  }
#else
  TILERY_INLINE static U8 word_at(const std::byte* from) {
    return deal_pairs(bits_as<U8>(splat<U32>(load<uint32_t>(from))));
  }
  TILERY_INLINE static U8 weights_for(int /*step*/, U8 weights) { return deal_pairs(weights); }
  TILERY_INLINE static U32 add(U32 sums, U8 weights, U8 word) {
    return dot_dealt_bytes<kAnyActivations>(sums, weights, word);
  }
#endif
};

// lut_linear rounds x to -127 at the least.
template <ops::lut_matmul::Sums, bool kScaled>
using DotFor = SignedDot<!kScaled>;

}  // namespace tilery::TILERY_ISA
