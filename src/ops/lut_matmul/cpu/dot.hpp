// Three exact ways to multiply a vector of unsigned weights, 4 to a column, by 4 activations.
// Each does it in kSteps steps, and a step broadcasts one 32-bit word of packed activations.
#pragma once

#include "ops/lut_matmul/cpu/kernels.hpp"
#include "simd/vector.hpp"

namespace tilery::TILERY_ISA {

using ops::lut_matmul::Sums;

// Whether two neighbouring products are added in 16 bits, and whether NarrowDot is worth having.
inline constexpr bool kAddsPairs = !kHasByteDot;
inline constexpr bool kMayBeNarrow = kAddsPairs && kIsa != Isa::portable;

// One instruction with VNNI. Without, three, and the sum of two neighbouring products must fit 16
// bits.
struct ByteDot {
  using Vector = U32;
  static constexpr int kSteps = 1;
  static constexpr bool kNarrow = false;

  TILERY_INLINE static void pack(std::byte* to, U8 activations) { store(to, activations); }
  TILERY_INLINE static U32 word_at(const std::byte* from) { return broadcast<U32>(from); }
  TILERY_INLINE static U8 weights_for(int /*step*/, U8 weights) { return weights; }
  TILERY_INLINE static U32 add(U32 sums, U8 weights, U32 word) {
    return dot_bytes(sums, weights, bits_as<U8>(word));
  }
  TILERY_INLINE static U32 finish(U32 sums) { return sums; }
};

// Two instructions, for weights up to kNarrowWeights: sums stay in 16 bits for a grain.
struct NarrowDot : ByteDot {
  using Vector = U16;
  static constexpr bool kNarrow = true;

  TILERY_INLINE static U16 add(U16 sums, U8 weights, U32 word) {
    return sums + bits_as<U16>(dot_byte_pairs(weights, bits_as<U8>(word)));
  }
  TILERY_INLINE static U32 finish(U16 sums) { return sum_halves(bits_as<I16>(sums)); }
};

// Four, for any weights: they are widened, the even k in one step and the odd in the next.
struct HalfDot : ByteDot {
  static constexpr int kSteps = 2;

  TILERY_INLINE static void pack(std::byte* to, U8 activations) {
    const U32 even = bits_as<U32>(bits_as<I16>(bits_as<U16>(activations) << 8) >> 8);
    const U32 odd = bits_as<U32>(bits_as<I16>(activations) >> 8);
    store(to, zip<0>(even, odd));
    store(to + kVectorBytes, zip<1>(even, odd));
  }
  TILERY_INLINE static U8 weights_for(int step, U8 weights) {
    return bits_as<U8>(step == 0 ? bits_as<U16>(weights) & 0xff : bits_as<U16>(weights) >> 8);
  }
  TILERY_INLINE static U32 add(U32 sums, U8 weights, U32 word) {
    return dot_halves(sums, bits_as<I16>(weights), bits_as<I16>(word));
  }
};

// lut_linear needs no HalfDot, because it rounds x so that ByteDot's pairs fit.
template <Sums kSums, bool kScaled>
using DotFor = std::conditional_t<kSums == Sums::narrow, NarrowDot,
                                  std::conditional_t<kSums == Sums::bytes, ByteDot, HalfDot>>;

}  // namespace tilery::TILERY_ISA
