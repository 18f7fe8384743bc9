#include "ops/attention/cpu/decode.hpp"
#include "ops/attention/cpu/paired_products.hpp"
#include "ops/attention/cpu/prefill.hpp"

namespace tilery::ops::attention {

using namespace TILERY_ISA;

namespace {

// Calls visit.operator()<rows>() with how many rows decode should take together.
template <class Visit>
void with_row_group(const Job& job, const Visit& visit) {
  if constexpr (kIsa != Isa::portable) {
    if (job.decode_rows <= 2) return visit.template operator()<2>();
  }
  if constexpr (kRegisters == 32 && kLanes >= 8) {
    if (job.decode_rows > 4 && job.decode_rows <= 8) return visit.template operator()<8>();
  }
  visit.template operator()<4>();
}

}  // namespace

template <Isa kBuild>
void Kernels<kBuild>::attend(const Job& job, std::byte* scratch) {
  if (job.decode_rows == 0) return Prefill(job, scratch).run();
  if (job.cache_dtype != DType::int8) {
    return with_float_type(job.dtype, [&]<class T>(T) {
      with_row_group(job, [&]<int kRows>() {
        using Products =
            std::conditional_t<kInPairs<T>, BFloat16Products<kRows>, FloatProducts<T, kRows>>;
        Decode<Products, kRows>(job, scratch).run();
      });
    });
  }
  if constexpr (kBuild != Isa::portable) {
    // NEON multiplies floats faster than halves, which pays for the widening from a few rows on.
    const bool worthwhile = !kIsNeon || job.decode_rows <= 2;
    if (worthwhile && job.dtype != DType::float32 && job.head_dim <= kMaxIntegerDepth) {
      return with_row_group(
          job, [&]<int kRows>() { Decode<IntegerProducts<kRows>, kRows>(job, scratch).run(); });
    }
  }
  Decode<FloatProducts<int8_t, 4>, 4>(job, scratch).run();
}

template <Isa kBuild>
void Kernels<kBuild>::fold(float* folded, const float* state, int64_t value_dim) {
  fold_state(folded, state, value_dim);
}

template <Isa kBuild>
void Kernels<kBuild>::finish(const Job& job, const float* state, int64_t query, int64_t head) {
  finish_row(job, state, query, head);
}

template struct Kernels<kIsa>;

}  // namespace tilery::ops::attention
