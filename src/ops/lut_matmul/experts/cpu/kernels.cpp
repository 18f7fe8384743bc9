#include "ops/lut_matmul/experts/cpu/kernels.hpp"

#include "simd/floats.hpp"

namespace tilery::TILERY_ISA {
namespace {

constexpr float kLog2OfE = 1.44269504F;

// The power is never above 0, so it cannot overflow.
TILERY_INLINE F32 sigmoid(F32 x) {
  const F32 decay = exp2(abs(x) * -kLog2OfE);
  return (x < 0.0F ? decay : splat<F32>(1.0F)) / (1.0F + decay);
}

// The share of a normal distribution that lies below x. Its tail is Abramowitz and Stegun's formula
// 7.1.26, which is as near as float32 is at 1.
TILERY_INLINE F32 normal_below(F32 x) {
  const F32 t = 1.0F / multiply_add(abs(x), splat<F32>(0.3275911F * 0.70710678F), splat<F32>(1.0F));
  F32 series = splat<F32>(1.061405429F);
  TILERY_UNROLL
  for (const float coefficient : {-1.453152027F, 1.421413741F, -0.284496736F, 0.254829592F})
    series = multiply_add(series, t, splat<F32>(coefficient));
  const F32 tail = 0.5F * series * t * exp2(x * x * (-0.5F * kLog2OfE));
  return x < 0.0F ? tail : 1.0F - tail;
}

// The comparisons leave NaN as it is, which min() and max() need not.
TILERY_INLINE F32 at_most(F32 x, float most) { return x > most ? splat<F32>(most) : x; }
TILERY_INLINE F32 at_least(F32 x, float least) { return x < least ? splat<F32>(least) : x; }

template <class Join>
TILERY_INLINE void join_into(float* to, const float* other, int64_t count, const Join& join) {
  int64_t i = 0;
  for (; i + kLanes <= count; i += kLanes)
    store(to + i, join(load<F32>(to + i), load<F32>(other + i)));
  if (const int64_t left = count - i; left > 0)
    store_floats(to + i, join(load_floats(to + i, left), load_floats(other + i, left)), left);
}

void activate(Activation activation, float limit, float* gates, const float* ups, int64_t count) {
  const auto with = [&](const auto& join) { join_into(gates, ups, count, join); };
  switch (activation) {
    case Activation::silu: return with([](F32 g, F32 u) { return g * sigmoid(g) * u; });
    case Activation::gelu: return with([](F32 g, F32 u) { return g * normal_below(g) * u; });
    case Activation::gelu_tanh:
      // (1 + tanh(z)) / 2 is sigmoid(2 * z), in which nothing cancels.
      return with([](F32 g, F32 u) {
        return g * sigmoid(2 * 0.79788456F * g * (1.0F + 0.044715F * g * g)) * u;
      });
    case Activation::relu: return with([](F32 g, F32 u) { return at_least(g, 0) * u; });
    case Activation::swiglu_oai:
      return with([limit](F32 g, F32 u) {
        const F32 gate = at_most(g, limit);
        return gate * sigmoid(1.702F * gate) * (at_least(at_most(u, limit), -limit) + 1.0F);
      });
  }
}

void add(float* sums, const float* terms, float weight, int64_t count) {
  join_into(sums, terms, count,
            [weight](F32 sum, F32 term) { return multiply_add(term, splat<F32>(weight), sum); });
}

void write(DType dtype, void* to, const float* from, int64_t count) {
  with_float_type(dtype, [&]<class T>(T) {
    for (int64_t i = 0; i < count; i += kLanes)
      store_floats(static_cast<T*>(to) + i, load_floats(from + i, count - i), count - i);
  });
}

constexpr ops::lut_matmul::experts::RowEntries kEntries{activate, add, write};

}  // namespace
}  // namespace tilery::TILERY_ISA

namespace tilery {

template <>
const ops::lut_matmul::experts::RowEntries&
entries_in<ops::lut_matmul::experts::RowEntries, TILERY_ISA::kIsa>() {
  return TILERY_ISA::kEntries;
}

}  // namespace tilery
