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

struct Target;

// Whether this CPU writes an output of this size faster with streaming stores.
bool should_stream(int64_t bytes, const Target& target);

}  // namespace tilery
