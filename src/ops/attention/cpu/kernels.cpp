#include "ops/attention/cpu/decode.hpp"
#include "ops/attention/cpu/prefill.hpp"

namespace tilery::ops::attention {

using namespace TILERY_ISA;

template <Isa kBuild>
void Kernels<kBuild>::attend(const Job& job, std::byte* scratch) {
  with_float_type(job.dtype, [&]<class T>(T) {
    switch (job.decode_rows) {
      case 0: return Prefill<T>(job, scratch).run();
      case 1: return Decode<T, 1>(job, scratch).run();
      case 2: return Decode<T, 2>(job, scratch).run();
      default: return Decode<T, 4>(job, scratch).run();
    }
  });
}

template <Isa kBuild>
void Kernels<kBuild>::fold(float* folded, const float* state, int64_t value_dim) {
  fold_state(folded, state, value_dim);
}

template <Isa kBuild>
void Kernels<kBuild>::finish(const Job& job, const float* state, int64_t query, int64_t head) {
  with_float_type(job.dtype, [&]<class T>(T) { finish_row<T>(job, state, query, head); });
}

template struct Kernels<kIsa>;

}  // namespace tilery::ops::attention
