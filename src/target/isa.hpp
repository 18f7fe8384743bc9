// The instruction sets that kernels are compiled for, from the list in cmake/kernels.cmake.
#pragma once

#include <array>
#include <optional>
#include <vector>

#include "base/math.hpp"
#include "isa_list.hpp"
#include "target/features.hpp"

namespace tilery {

#define TILERY_ISA_NAME(name, built, features) name,
enum class Isa : uint8_t { TILERY_EACH_ISA(TILERY_ISA_NAME) };

struct IsaFacts {
  Isa isa;
  std::string_view name;
  bool built;  // Into this binary.
  Features features;
};

#define TILERY_ISA_FACTS(name, built, features) \
  IsaFacts{Isa::name, #name, built, features_named(features)},
inline constexpr std::array kIsas{TILERY_EACH_ISA(TILERY_ISA_FACTS)};

constexpr const IsaFacts& facts_of(Isa isa) { return kIsas[static_cast<size_t>(isa)]; }
constexpr std::string_view name_of(Isa isa) { return facts_of(isa).name; }
constexpr bool has_any(Isa isa, Features some) { return (facts_of(isa).features & some) != 0; }

constexpr int vector_bytes_of(Isa isa) {
  if (has_any(isa, features_named("avx512f"))) return 64;
  return has_any(isa, features_named("avx2")) ? 32 : 16;
}
constexpr int registers_of(Isa isa) {
  return has_any(isa, features_named("avx512f asimd")) ? 32 : 16;
}

// The way into one build of a kernel source. `Entries` is a struct of function pointers, and the
// source defines this for the instruction set that it is being compiled for.
template <class Entries, Isa>
const Entries& entries_in();

std::optional<Isa> isa_named(std::string_view name);
Isa best_isa_with(Features features);

// Of this CPU.
std::vector<Isa> supported_isas();
Isa supported_isa_named(std::string_view name);

// All of this CPU's that the build has kernels for, unless TILERY_ISA or force_isa() names an
// instruction set.
Features active_features();
Isa active_isa();
void force_isa(Isa isa);

}  // namespace tilery
