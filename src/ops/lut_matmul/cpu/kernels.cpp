#include "ops/lut_matmul/cpu/multiplier.hpp"

namespace tilery::ops::lut_matmul {

using namespace TILERY_ISA;

template <Isa kBuild>
void Kernels<kBuild>::multiply(const Job& job, std::byte* scratch) {
  const int32_t range = job.codes.highest - job.codes.lowest;
  if constexpr (!kHasByteDot) {
    if (range > 128) return Multiplier<HalfDot, false>(job, scratch).run();
  }
  if constexpr (!kHasByteDot && kBuild != Isa::portable) {
    if (range <= kNarrowWeights) return Multiplier<NarrowDot, false>(job, scratch).run();
  }
  Multiplier<ByteDot, false>(job, scratch).run();
}

template struct Kernels<kIsa>;

}  // namespace tilery::ops::lut_matmul
