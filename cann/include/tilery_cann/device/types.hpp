// The global types of Ascend C, and the enums that the runner shares with it.
#pragma once

#include <cstddef>
#include <cstdint>
#include <type_traits>

#include "tilery_cann/dtypes.hpp"
#include "tilery_cann/floats.hpp"

namespace tilery::cann {

// Arithmetic is done in float, to which it converts.
template <uint16_t (*pack)(float), float (*unpack)(uint16_t)>
struct Float16 {
  Float16() = default;
  template <class T, class = decltype(static_cast<float>(std::declval<const T&>()))>
  constexpr Float16(const T& number) : bits(pack(static_cast<float>(number))) {}

  constexpr operator float() const { return unpack(bits); }
  constexpr Float16 operator-() const { return -unpack(bits); }
  constexpr Float16& operator+=(float other) { return *this = unpack(bits) + other; }
  constexpr Float16& operator-=(float other) { return *this = unpack(bits) - other; }
  constexpr Float16& operator*=(float other) { return *this = unpack(bits) * other; }
  constexpr Float16& operator/=(float other) { return *this = unpack(bits) / other; }

  uint16_t bits;
};

}  // namespace tilery::cann

using half = tilery::cann::Float16<tilery::cann::to_half, tilery::cann::from_half>;
using bfloat16_t = tilery::cann::Float16<tilery::cann::to_bfloat16, tilery::cann::from_bfloat16>;
#define bfloat16_t bfloat16_t  // Kernels for older chips ask `#ifndef` whether it exists.
using float16_t = half;
using float32_t = float;

// Kernels can copy these, but there is no arithmetic on them.
#define TILERY_CANN_OPAQUE(name, bytes) \
  struct name {                         \
    uint8_t opaque[bytes];              \
  };
TILERY_CANN_OPAQUE(int4b_t, 1)
#if __NPU_ARCH__ >= 3510  // For earlier chips, kernels give these names their own meanings.
TILERY_CANN_OPAQUE(complex32, 4)
TILERY_CANN_OPAQUE(complex64, 8)
TILERY_CANN_OPAQUE(complex128, 16)
TILERY_CANN_OPAQUE(hifloat8_t, 1)
TILERY_CANN_OPAQUE(fp8_e5m2_t, 1)
TILERY_CANN_OPAQUE(fp8_e4m3fn_t, 1)
TILERY_CANN_OPAQUE(fp8_e8m0_t, 1)
TILERY_CANN_OPAQUE(fp4x2_e2m1_t, 1)
TILERY_CANN_OPAQUE(fp4x2_e1m2_t, 1)
#endif

enum pipe_t { PIPE_S, PIPE_V, PIPE_MTE2, PIPE_MTE3, PIPE_M, PIPE_MTE1, PIPE_FIX, PIPE_ALL };

enum event_t : int32_t {
  EVENT_ID0,
  EVENT_ID1,
  EVENT_ID2,
  EVENT_ID3,
  EVENT_ID4,
  EVENT_ID5,
  EVENT_ID6,
  EVENT_ID7,
};

namespace AscendC {

enum class TPosition {
  GM,
  A1,
  A2,
  B1,
  B2,
  C1,
  C2,
  CO1,
  CO2,
  VECIN,
  VECOUT,
  VECCALC,
  LCM = VECCALC
};
using QuePosition = TPosition;

// The value of FROM_TO is 8 * FROM + TO, in the numbers of pipe_t.
#define TILERY_CANN_EVENT(from, to) from##_##to = 8 * PIPE_##from + PIPE_##to,
// clang-format off
#define TILERY_CANN_EVENTS(from)                                                            \
  TILERY_CANN_EVENT(from, S) TILERY_CANN_EVENT(from, V) TILERY_CANN_EVENT(from, MTE2)       \
  TILERY_CANN_EVENT(from, MTE3) TILERY_CANN_EVENT(from, M) TILERY_CANN_EVENT(from, MTE1)    \
  TILERY_CANN_EVENT(from, FIX)
enum class HardEvent : uint8_t {
  TILERY_CANN_EVENTS(S) TILERY_CANN_EVENTS(V) TILERY_CANN_EVENTS(MTE2) TILERY_CANN_EVENTS(MTE3)
  TILERY_CANN_EVENTS(M) TILERY_CANN_EVENTS(MTE1) TILERY_CANN_EVENTS(FIX)
};
// clang-format on
using TEventID = int8_t;
using ::int4b_t;

enum class RoundMode {
  CAST_NONE,
  CAST_RINT,
  CAST_FLOOR,
  CAST_CEIL,
  CAST_ROUND,
  CAST_TRUNC,
  CAST_ODD,
};
enum class ReduceOrder { ORDER_VALUE_INDEX, ORDER_INDEX_VALUE, ORDER_ONLY_VALUE, ORDER_ONLY_INDEX };
enum class CMPMODE { LT, GT, EQ, LE, GE, NE };
enum class SELMODE { VSEL_CMPMASK_SPR, VSEL_TENSOR_SCALAR_MODE, VSEL_TENSOR_TENSOR_MODE };

}  // namespace AscendC
