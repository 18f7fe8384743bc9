// The instruction sets that kernels are compiled for, and which of them this CPU runs.
#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

#include "base/math.hpp"

namespace tilery {

// Each includes `portable`, and those before it of the same architecture.
enum class Isa : uint8_t {
  portable,
  avx2,
  avx512,
  avx512vnni,
  avx512bf16,
  neon,
  neondot,
  neoni8mm,
  neonbf16,
};

TILERY_INLINE constexpr bool includes(Isa isa, Isa other) {
  return other == Isa::portable || (isa >= other && (isa >= Isa::neon) == (other >= Isa::neon));
}

// Whether this binary has kernels for it.
constexpr bool is_built(Isa isa) {
#if defined(__x86_64__)
  return includes(Isa::avx512bf16, isa);
#elif defined(__aarch64__)
  return includes(Isa::neonbf16, isa);
#else
  return isa == Isa::portable;
#endif
}

std::string_view name_of(Isa isa);
std::vector<Isa> supported_isas();
Isa supported_isa_named(std::string_view name);

// The best one supported, unless TILERY_ISA or force_isa() names another.
Isa active_isa();
void force_isa(Isa isa);

struct Target;

// Whether this CPU writes an output of this size faster with streaming stores.
bool should_stream(int64_t bytes, const Target& target);

}  // namespace tilery
