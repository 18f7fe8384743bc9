// Vector types for the instruction set that this file is being compiled for.
//
// A kernel source is compiled once per instruction set, with TILERY_ISA set to its name, and puts
// its code in that namespace. It must not cause any inline function from outside that namespace
// to be emitted, or the linker could pick that copy for a CPU that cannot run it. The test
// `kernels_share_no_code` checks this.
#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>

#include "base/elements.hpp"
#include "base/math.hpp"
#include "target/isa.hpp"

// Arrays of vectors stay in registers only if the loops over them vanish.
#define TILERY_UNROLL _Pragma("GCC unroll 32")
#define TILERY_INLINE_LAMBDA __attribute__((always_inline))

namespace tilery::TILERY_ISA {

inline constexpr Isa kIsa = Isa::TILERY_ISA;
inline constexpr int kVectorBytes = vector_bytes_of(kIsa);
inline constexpr int kRegisters = registers_of(kIsa);
inline constexpr bool kIsNeon = has_any(kIsa, features_named("asimd"));
inline constexpr int kLanes = kVectorBytes / 4;

// Whether one instruction does dot_bytes(), dot_blocks() and dot_pairs().
inline constexpr bool kHasByteDot = has_any(kIsa, features_named("avx512_vnni avx_vnni asimddp"));
inline constexpr bool kHasBlockDot = has_any(kIsa, features_named("i8mm"));
inline constexpr bool kHasPairDot = has_any(kIsa, features_named("avx512_bf16 bf16"));

using F32 [[gnu::vector_size(kVectorBytes)]] = float;
using I64 [[gnu::vector_size(kVectorBytes)]] = int64_t;
using U64 [[gnu::vector_size(kVectorBytes)]] = uint64_t;
using I32 [[gnu::vector_size(kVectorBytes)]] = int32_t;
using U32 [[gnu::vector_size(kVectorBytes)]] = uint32_t;
using I16 [[gnu::vector_size(kVectorBytes)]] = int16_t;
using U16 [[gnu::vector_size(kVectorBytes)]] = uint16_t;
using U8 [[gnu::vector_size(kVectorBytes)]] = uint8_t;

// As many narrow elements as F32 has lanes.
using LaneHalves [[gnu::vector_size(kLanes * 2)]] = uint16_t;
using LaneBytes [[gnu::vector_size(kLanes)]] = uint8_t;

template <class To, class From>
TILERY_INLINE To bits_as(From value) {
  return __builtin_bit_cast(To, value);
}

// At any alignment.
template <class V>
TILERY_INLINE V load(const void* from) {
  V value;
  std::memcpy(&value, from, sizeof value);
  return value;
}

template <class V>
TILERY_INLINE void store(void* to, V value) {
  std::memcpy(to, &value, sizeof value);
}

}  // namespace tilery::TILERY_ISA
