// Chooses among the builds of a kernel.
//
// A kernel's header declares `template <Isa> struct Kernels` with static functions; its source
// defines them and instantiates the struct for the instruction set being compiled.
#pragma once

#include "target/isa.hpp"
#include "tilery/tensor.hpp"

namespace tilery {

// Calls visit(Kernels<isa>{}) for the best build that the active instruction set can run.
// Every kernel is built for portable, avx2 and avx512, and for the kExtra that CMake lists.
template <template <Isa> class Kernels, Isa... kExtra, class Visit>
void with_kernels(const Visit& visit) {
#ifdef __x86_64__
  const Isa isa = active_isa();
  // List the extras best first.
  if (((isa >= kExtra && (visit(Kernels<kExtra>{}), true)) || ...)) return;
  if (isa >= Isa::avx512) return visit(Kernels<Isa::avx512>{});
  if (isa >= Isa::avx2) return visit(Kernels<Isa::avx2>{});
#endif
  visit(Kernels<Isa::portable>{});
}

// For kernels of float tensors. Their avx512bf16 build serves bfloat16 only.
template <template <Isa> class Kernels, class Visit>
void with_float_kernels(DType dtype, const Visit& visit) {
  if (dtype == DType::bfloat16) return with_kernels<Kernels, Isa::avx512bf16>(visit);
  with_kernels<Kernels>(visit);
}

}  // namespace tilery
