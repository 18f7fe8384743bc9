// lut_linear: x is rounded to int8, a span at a time, and then multiplied exactly.
#include "ops/lut_matmul/cpu/multiplier.hpp"
#include "ops/lut_matmul/cpu/outliers.hpp"

namespace tilery::TILERY_ISA {
namespace {

// What a span's codes are worth. `neighbours` says whether they start at an even k.
//
// Where kAddsPairs, two neighbouring products are added in 16 bits. Wide tables could saturate
// that, so the scale is raised until no two neighbours of one sign add up to more than
// `pair_limit`. That costs a typical span a fifth of a bit, and saves a quarter of the
// instructions.
template <class T>
TILERY_INLINE float scale_for(const T* from, int64_t count, float pair_limit, bool neighbours) {
  const float pair_weight = 2 * 127 / pair_limit;
  F32 largest{};
#pragma GCC unroll 4
  for (int64_t i = 0; i < count; i += kLanes) {
    const F32 values = load_floats(from + i, count - i);
    largest = larger_magnitude(abs(values), largest);
    if (pair_weight <= 1) continue;
    const F32 means = neighbours ? values * 0.5F + swap_lanes<1>(values) * 0.5F : values;
    largest = larger_magnitude(abs(means) * pair_weight, largest);
  }
  largest = reduce_lanes<1>(largest, [](F32 a, F32 b) { return larger_magnitude(a, b); });
  // A smaller scale would have no finite inverse.
  return larger_magnitude(largest * (1.0F / 127), splat<F32>(0x1p-120F))[0];
}

// A span of x in the order of the codes, with its outliers moved to `outliers`. It is in x itself
// if that changes nothing, and otherwise in `room`.
template <class T>
TILERY_INLINE const T* values_of(const Codes& codes, const T* x, Range depth, float limit, T* room,
                                 Outliers& outliers) {
  const T* from = x + depth.begin;
  if (codes.has_order) {
    for (int64_t i = 0; i < depth.size(); ++i) room[i] = x[codes.place_of(depth.begin + i)];
    from = room;
  }
  if (limit == kInfinity || largest_magnitude(from, depth.size()) <= limit) return from;
  for (int64_t i = 0; i < depth.size(); ++i) {
    const float value = load_floats(from + i, 1)[0];
    const bool is_outlier = __builtin_fabsf(value) > limit && outliers.count < Outliers::kMost;
    room[i] = is_outlier ? T{} : from[i];
    if (!is_outlier) continue;
    outliers.places[outliers.count] = static_cast<int32_t>(depth.begin + i);
    outliers.values[outliers.count++] = value;
  }
  return room;
}

// Rounds one span into `bytes`.
template <class T>
TILERY_INLINE SpanTerms quantise_span(const T* from, int64_t count, float scale,
                                      int32_t first_weight, bool narrow, std::byte* bytes) {
  const float inverse = 1 / scale;
  I32 sums{};
#pragma GCC unroll 4
  for (int64_t i = 0; i < count; i += kLanes) {
    const I32 rounded = round_to_int8(load_floats(from + i, count - i) * inverse);
    store_up_to(bytes + i, narrow_to_bytes(bits_as<U32>(rounded)), count - i);
    sums += rounded;
  }
  // Narrow sums keep a quad's first two products apart from its last two.
  sums = reduce_lanes<4>(sums, [](I32 a, I32 b) { return a + b; });
  sums += swap_lanes<1>(sums);
  const auto low = static_cast<uint32_t>(sums[0] * first_weight);
  const auto high = static_cast<uint32_t>(sums[2] * first_weight);
  return {narrow ? (low & 0xffff) | high << 16 : low + high, scale,
          static_cast<float>(sums[0] + sums[2])};
}

// The usual case: back-to-back spans of this depth. Scales come first, so that no span waits for
// its own. A span with an outlier is rounded again later.
template <int kDepth, class T>
TILERY_INLINE void quantise_whole_spans(const T* x, int64_t count, float pair_limit,
                                        int32_t first_weight, bool narrow, std::byte* bytes,
                                        SpanTerms* terms) {
  for (int64_t span = 0; span < count; ++span)
    terms[span].scale = scale_for(x + span * kDepth, kDepth, pair_limit, true);
  for (int64_t span = 0; span < count; ++span) {
    terms[span] = quantise_span(x + span * kDepth, kDepth, terms[span].scale, first_weight, narrow,
                                bytes + span * kDepth);
  }
}

template <class T>
void quantise_row(const Codes& codes, bool narrow, const T* x, std::byte* to) {
  const Spans spans(codes.k, codes.group_k, true, narrow);
  // Less 1, for the rounding of both.
  const auto pair_limit =
      static_cast<float>(kAddsPairs ? 32767 / greater(codes.highest - codes.lowest, 1) - 1 : 254);
  auto* terms = reinterpret_cast<SpanTerms*>(to + spans.terms_offset());
  auto& outliers = *reinterpret_cast<Outliers*>(to + spans.outliers_offset());
  outliers.count = 0;
  const float limit = outlier_limit(x, spans);
  const int32_t first_weight = zero_weight(codes) - centre_of(codes, narrow);

  int64_t done = 0;
  const bool is_short = spans.depth == kGrainDepth || spans.depth == kHalfGrain;
  if (is_short && spans.group % spans.depth == 0 && !codes.has_order) {
    done = codes.k / spans.depth;
    if (spans.depth == kGrainDepth) {
      quantise_whole_spans<kGrainDepth>(x, done, pair_limit, first_weight, narrow, to, terms);
    } else {
      quantise_whole_spans<kHalfGrain>(x, done, pair_limit, first_weight, narrow, to, terms);
    }
  }

  T room[kLongestSpan];
  for (int64_t span = limit == kInfinity ? done : 0; span < spans.count; ++span) {
    // A scale is at least 1/127 of its span's largest value, but for its own rounding.
    if (span < done && terms[span].scale * 128 <= limit) continue;
    const Range depth = spans.depth_of(span);
    const T* from = values_of(codes, x, depth, limit, room, outliers);
    const float scale = scale_for(from, depth.size(), pair_limit, depth.begin % 2 == 0);
    std::byte* bytes = to + span * spans.quads * kQuadDepth;
    std::memset(bytes, 0, spans.quads * kQuadDepth);
    terms[span] = quantise_span(from, depth.size(), scale, first_weight, narrow,
                                bytes + depth.begin % kQuadDepth);
  }
}

void quantise(const Codes& codes, Sums sums, DType dtype, const void* x, int64_t row,
              std::byte* quantised) {
  const bool narrow = sums == Sums::narrow;
  const int64_t row_bytes = Spans(codes.k, codes.group_k, true, narrow).row_bytes();
  std::byte* to = quantised + row * row_bytes;
  if (x == nullptr) {
    std::memset(to, 0, row_bytes);
    return;
  }
  with_float_type(dtype,
                  [&]<class T>(T) { quantise_row(codes, narrow, static_cast<const T*>(x), to); });
}

constexpr LinearEntries kEntries{quantise,
                                 {
                                     {multiply_entry<Scaled, Sums::narrow, Feed::direct>(),
                                      multiply_entry<Scaled, Sums::narrow, Feed::slabs>()},
                                     {multiply_entry<Scaled, Sums::bytes, Feed::direct>(),
                                      multiply_entry<Scaled, Sums::bytes, Feed::slabs>()},
                                 }};

}  // namespace
}  // namespace tilery::TILERY_ISA

namespace tilery {

template <>
const ops::lut_matmul::LinearEntries&
entries_in<ops::lut_matmul::LinearEntries, TILERY_ISA::kIsa>() {
  return TILERY_ISA::kEntries;
}

}  // namespace tilery
