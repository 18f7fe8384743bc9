// Chooses among the builds of a kernel.
//
// A kernel's header declares `template <Isa> struct Kernels` with static functions; its source
// defines them and instantiates the struct for the instruction set being compiled.
#pragma once

#include "target/isa.hpp"
#include "tilery/tensor.hpp"

namespace tilery {

// Calls visit(Kernels<isa>{}) if that build exists for this architecture, and `active` can run it.
template <template <Isa> class Kernels, Isa kBuild, class Visit>
bool try_kernels([[maybe_unused]] Isa active, [[maybe_unused]] const Visit& visit) {
  if constexpr (is_built(kBuild)) {
    if (includes(active, kBuild)) {
      visit(Kernels<kBuild>{});
      return true;
    }
  }
  return false;
}

// Calls visit(Kernels<isa>{}) for the best build that the active instruction set can run.
// Every kernel is built for portable, avx2, avx512 and neon, and for the kExtra that CMake lists.
// Name those best first.
template <template <Isa> class Kernels, Isa... kExtra, class Visit>
void with_kernels(const Visit& visit) {
  const Isa isa = active_isa();
  if ((try_kernels<Kernels, kExtra>(isa, visit) || ...) ||
      try_kernels<Kernels, Isa::avx512>(isa, visit) ||
      try_kernels<Kernels, Isa::avx2>(isa, visit) || try_kernels<Kernels, Isa::neon>(isa, visit)) {
    return;
  }
  visit(Kernels<Isa::portable>{});
}

// For kernels of float tensors. Their bf16 builds serve bfloat16 only.
template <template <Isa> class Kernels, class Visit>
void with_float_kernels(DType dtype, const Visit& visit) {
  if (dtype == DType::bfloat16) return with_kernels<Kernels, Isa::avx512bf16, Isa::neonbf16>(visit);
  with_kernels<Kernels>(visit);
}

// For kernels that multiply bytes.
template <template <Isa> class Kernels, class Visit>
void with_byte_kernels(const Visit& visit) {
  with_kernels<Kernels, Isa::avx512vnni, Isa::neoni8mm, Isa::neondot>(visit);
}

// For kernels that are built for every instruction set.
template <template <Isa> class Kernels, class Visit>
void with_best_kernels(const Visit& visit) {
  with_kernels<Kernels, Isa::avx512bf16, Isa::avx512vnni, Isa::neonbf16, Isa::neoni8mm,
               Isa::neondot>(visit);
}

}  // namespace tilery
