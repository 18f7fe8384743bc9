// lut_linear: x is rounded to int8, a span at a time, and then multiplied exactly.
#include "ops/lut_matmul/cpu/multiplier.hpp"

namespace tilery::ops::lut_matmul {

using namespace TILERY_ISA;

namespace {

bool is_narrow(const Codes& codes) {
  return kMayBeNarrow && in_whole_strides(codes.group_k, codes.k) &&
         greater(codes.highest, 0) - lesser(codes.lowest, 0) <= kNarrowWeights;
}

// The step between the codes of a span, of which `neighbours` says whether they start at an even k.
//
// Where kAddsPairs, two neighbouring products are added in 16 bits. Wide tables could saturate
// that, so the step is raised until no two neighbours of one sign add up to more than `pair_limit`.
// That costs a typical span a fifth of a bit, and saves a quarter of the instructions.
template <class T>
TILERY_INLINE float step_for(const T* from, int64_t count, float pair_limit, bool neighbours) {
  const float pair_weight = 2 * 127 / pair_limit;
  F32 largest{};
  for (int64_t i = 0; i < count; i += kLanes) {
    const F32 values = load_floats(from + i, count - i);
    largest = larger_magnitude(abs(values), largest);
    if (pair_weight <= 1) continue;
    const F32 means = neighbours ? values * 0.5F + swap_lanes<1>(values) * 0.5F : values;
    largest = larger_magnitude(abs(means) * pair_weight, largest);
  }
  largest = reduce_lanes<1>(largest, [](F32 a, F32 b) { return larger_magnitude(a, b); });
  // A smaller step would have no finite inverse.
  return larger_magnitude(largest * (1.0F / 127), splat<F32>(0x1p-120F))[0];
}

template <class T>
void quantise_row(const Codes& codes, const T* x, std::byte* to) {
  const bool narrow = is_narrow(codes);
  const Spans spans(codes.k, codes.group_k, true, narrow);
  // Less 1, for the rounding of both.
  const auto pair_limit =
      static_cast<float>(kAddsPairs ? 32767 / greater(codes.highest - codes.lowest, 1) - 1 : 254);
  std::memset(to, 0, spans.terms_offset());
  for (int64_t span = 0; span < spans.count; ++span) {
    const Range depth = spans.depth_of(span);
    const T* from = x + depth.begin;
    const float step = step_for(from, depth.size(), pair_limit, depth.begin % 2 == 0);
    const float inverse = 1 / step;
    std::byte* bytes = to + span * spans.quads * 4 + depth.begin % 4;
    I32 sums{};
    for (int64_t i = 0; i < depth.size(); i += kLanes) {
      const I32 rounded = round_to_int8(load_floats(from + i, depth.size() - i) * inverse);
      store_up_to(bytes + i, narrow_to_bytes(bits_as<U32>(rounded)), depth.size() - i);
      sums += rounded;
    }
    sums = reduce_lanes<4>(sums, [](I32 a, I32 b) { return a + b; }) * zero_weight(codes);
    const auto low = static_cast<uint32_t>(sums[0] + sums[1]);
    const auto high = static_cast<uint32_t>(sums[2] + sums[3]);
    store(to + spans.terms_offset() + span * sizeof(SpanTerms),
          SpanTerms{narrow ? (low & 0xffff) | high << 16 : low + high, step});
  }
}

}  // namespace

template <Isa kBuild>
void LinearKernels<kBuild>::quantise(const Codes& codes, DType dtype, const void* x, int64_t row,
                                     std::byte* quantised) {
  const int64_t row_bytes = Spans(codes.k, codes.group_k, true, is_narrow(codes)).row_bytes();
  std::byte* to = quantised + row * row_bytes;
  if (x == nullptr) {
    std::memset(to, 0, row_bytes);
    return;
  }
  with_float_type(dtype, [&]<class T>(T) { quantise_row(codes, static_cast<const T*>(x), to); });
}

template <Isa kBuild>
void LinearKernels<kBuild>::multiply(const Job& job, std::byte* scratch) {
  with_dot<true>(is_narrow(job.codes), job.codes.highest - job.codes.lowest,
                 [&]<class Dot>(Dot)
                     TILERY_INLINE_LAMBDA { Multiplier<Dot, true>(job, scratch).run(); });
}

template struct LinearKernels<kIsa>;

}  // namespace tilery::ops::lut_matmul
