// Vectors of float32: to and from the tensor dtypes, and the functions that softmax needs.
#pragma once

#include <type_traits>

#include "simd/vector.hpp"

namespace tilery::TILERY_ISA {

inline constexpr float kInfinity = __builtin_inff();

// Calls visit(T{}) with the C++ type of a float32, float16 or bfloat16 tensor. See
// with_float_kernels() for why one build needs only one of them.
template <class Visit>
TILERY_INLINE void with_float_type([[maybe_unused]] DType dtype, const Visit& visit) {
  if constexpr (kHasPairDot) {
    visit(BFloat16{});
  } else {
    switch (dtype) {
      case DType::float16: return visit(Float16{});
      case DType::bfloat16: return visit(BFloat16{});
      default: return visit(float{});
    }
  }
}

TILERY_INLINE F32 to_floats(I32 integers) { return __builtin_convertvector(integers, F32); }

TILERY_INLINE F32 abs(F32 values) { return bits_as<F32>(bits_as<U32>(values) & 0x7fffffff); }

TILERY_INLINE F32 from_bfloat16(LaneHalves halves) {
#ifdef TILERY_NEON
  return bits_as<F32>(vshll_n_u16(halves, 16));  // g++ would widen and shift in two steps.
#else
  return bits_as<F32>(widen(halves) << 16);
#endif
}

// The first `count` elements, or as many as fill the vector. Lanes past them are zero.
template <class T>
TILERY_INLINE F32 load_floats(const T* from, int64_t count = kLanes) {
  if constexpr (std::is_same_v<T, float>) {
    return load_up_to<F32>(from, count * 4);
  } else if constexpr (std::is_same_v<T, Float16>) {
    return from_float16(load_up_to<LaneHalves>(from, count * 2));
  } else if constexpr (std::is_same_v<T, int8_t>) {
    return to_floats(widen_signed(load_up_to<LaneBytes>(from, count)));
  } else {
    return from_bfloat16(load_up_to<LaneHalves>(from, count * 2));
  }
}

// Rounds to nearest, ties to even.
template <class T>
TILERY_INLINE void store_floats(T* to, F32 values, int64_t count = kLanes) {
  if constexpr (std::is_same_v<T, float>) {
    store_up_to(to, values, count * 4);
  } else if constexpr (std::is_same_v<T, Float16>) {
    store_up_to(to, to_float16(values), count * 2);
  } else {
    const U32 bits = bits_as<U32>(values);
    const U32 rounded = (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
    const auto is_nan = (bits & 0x7fffffff) > 0x7f800000;
    store_up_to(to, narrow_to_halves(is_nan ? 0x7fc0 : rounded), count * 2);
  }
}

// Floats near this are 1 apart. Adding it rounds a value below 2^22 to an integer, ties to even,
// and leaves that integer in the low bits.
inline constexpr float kRounder = 0x1.8p23F;

// To the nearest of -127 to 127, ties to even. NaN gives 0.
TILERY_INLINE I32 round_to_int8(F32 values) {
  const F32 clipped = max(splat<F32>(-127.0F), min(splat<F32>(127.0F), values));
  const I32 rounded = bits_as<I32>(clipped + kRounder) - bits_as<int32_t>(kRounder);
  return abs(clipped) <= 127.0F ? rounded : 0;
}

// Of two magnitudes. NaN counts as the largest of all.
TILERY_INLINE F32 larger_magnitude(F32 a, F32 b) {
  const I32 x = bits_as<I32>(a);
  const I32 y = bits_as<I32>(b);
  return bits_as<F32>(x > y ? x : y);
}

template <class T>
TILERY_INLINE float largest_magnitude(const T* from, int64_t count) {
  F32 largest{};
  for (int64_t i = 0; i < count; i += kLanes) {
    largest = larger_magnitude(abs(load_floats(from + i, count - i)), largest);
  }
  return reduce_lanes<1>(largest, [](F32 a, F32 b) { return larger_magnitude(a, b); })[0];
}

// 2^x for x <= 0, within 2e-7 of it. Exactly 1 at 0. Exactly 0 below -100, which keeps the slow
// subnormal numbers out of later products. NaN stays NaN.
TILERY_INLINE F32 exp2(F32 x) {
  const F32 shifted = x + kRounder;
  const F32 fraction = x - (shifted - kRounder);
  F32 power = splat<F32>(1.32647273e-3F);  // A minimax fit on [-0.5, 0.5].
  TILERY_UNROLL
  for (const float coefficient :
       {9.67151299e-3F, 5.55073358e-2F, 0.240222424F, 0.693147004F, 1.F}) {
    power = multiply_add(power, fraction, splat<F32>(coefficient));
  }
#ifdef __AVX512F__
  return _mm512_maskz_scalef_ps(_mm512_cmp_ps_mask(x, splat<F32>(-100.0F), _CMP_NLT_UQ), power,
                                shifted - kRounder);
#else
  const F32 scale = bits_as<F32>((bits_as<U32>(shifted) << 23) + bits_as<uint32_t>(1.0F));
  return x < -100.0F ? F32{} : power * scale;
#endif
}

TILERY_INLINE F32 tanh(F32 x) {
  const F32 magnitude = abs(x);
  const F32 decay = exp2(magnitude * -2.88539008F);  // e^(-2|x|)
  const F32 large = (1.0F - decay) / (1.0F + decay);
  // Near 0 that difference cancels, and the Taylor series is the better one.
  F32 series = splat<F32>(62.0F / 2835);
  TILERY_UNROLL
  for (const float coefficient : {-17.0F / 315, 2.0F / 15, -1.0F / 3, 1.0F}) {
    series = multiply_add(series, x * x, splat<F32>(coefficient));
  }
  return magnitude < 0.25F ? series * x : x < 0.0F ? -large : large;
}

}  // namespace tilery::TILERY_ISA
