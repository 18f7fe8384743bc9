// The instruction sets that kernels are compiled for, and which of them this CPU runs.
#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

namespace tilery {

// Each includes those before it.
enum class Isa : uint8_t { portable, avx2, avx512, avx512vnni, avx512bf16 };

std::string_view name_of(Isa isa);
std::vector<Isa> supported_isas();
Isa supported_isa_named(std::string_view name);

// The best one supported, unless TILERY_ISA or force_isa() names another.
Isa active_isa();
void force_isa(Isa isa);

// False on CPUs where one core writes memory faster through its caches than around them.
bool streaming_stores_are_faster();

}  // namespace tilery
