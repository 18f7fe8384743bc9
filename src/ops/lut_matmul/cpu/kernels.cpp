#include "ops/lut_matmul/cpu/multiplier.hpp"

namespace tilery::ops::lut_matmul {

using namespace TILERY_ISA;

template <Isa kBuild>
void Kernels<kBuild>::multiply(const Job& job, std::byte* scratch) {
  const int32_t range = job.codes.highest - job.codes.lowest;
  with_dot<false>(range <= kNarrowWeights, range, [&]<class Dot>(Dot) TILERY_INLINE_LAMBDA {
    Multiplier<Dot, false>(job, scratch).run();
  });
}

template struct Kernels<kIsa>;

}  // namespace tilery::ops::lut_matmul
