// lut_linear for one row of x, as in decoding. The weights' bytes should be the limit, so one loop
// decodes them, converts their scales and keeps the totals in registers.
#pragma once

#include "ops/lut_matmul/cpu/scaling.hpp"

namespace tilery::TILERY_ISA {

// Whether every table is 0, 1, 2 and so on, as stored. A code is then its own entry.
inline bool has_counting_tables(const Codes& codes) {
  if (codes.is_even()) return true;
  if (codes.group_n < codes.n) return false;
  const U8 counting = byte_numbers() & static_cast<uint8_t>(codes.table_entries() - 1);
  const int64_t bytes = codes.groups_along_k() << codes.bits;
  U8 differences{};
  for (int64_t at = 0; at < bytes; at += kVectorBytes) {
    const U8 found = load_up_to<U8>(codes.tables + at, bytes - at) ^ counting;
    differences |=
        byte_numbers() < static_cast<uint8_t>(lesser(bytes - at, kVectorBytes)) ? found : U8{};
  }
  return nonzero_bytes(differences) == 0;
}

// The forms of weights that have such a loop: those of GGUF files and of our quantiser. Each span
// is a whole group, of this many quads.
struct RowForm {
  int bits;
  int quads;
  Planes planes;
  bool counts;
};

inline constexpr RowForm kRowForms[] = {
    {2, 4, Planes::nibbles, true},  // Q2_K
    {2, 8, Planes::scales, false},
    {3, 4, Planes::subscales, true},  // Q3_K
    {3, 8, Planes::scales, false},
    {4, 8, Planes::scales, true},               // Q4_0
    {4, 8, Planes::scales, false},              // IQ4_NL, MXFP4
    {4, 8, Planes::subscales, false},           // IQ4_XS
    {4, 8, Planes::subscales_and_zeros, true},  // Q4_K
    {4, 8, Planes::any, true},                  // Q4_1
    {5, 8, Planes::scales, true},               // Q5_0
    {5, 8, Planes::subscales_and_zeros, true},  // Q5_K
    {5, 8, Planes::any, true},                  // Q5_1
    {6, 4, Planes::subscales, true},            // Q6_K
    {6, 8, Planes::scales, true},
    {8, 8, Planes::scales, true},  // Q8_0
};

// Writes the totals of one register tile's columns.
template <class Dot, RowForm kForm>
void multiply_row(const Spans& spans, const GroupTerms& groups,
                  const ColumnDecoder (&decoders)[kVectors], int64_t panel_bytes,
                  const std::byte* words, uint32_t* out) {
  CodeSource<Dot, kForm.bits, kForm.counts ? 0 : 1, true> source(
      decoders, 0, panel_bytes, {lesser(kPrefetchBytes, panel_bytes), kLineBytes});
  const auto* terms = reinterpret_cast<const SpanTerms*>(words + spans.terms_offset());
  F32 totals[kVectors] = {};
  int64_t group = 0;
  groups.for_each_group<kForm.planes>(
      {0, spans.count}, [&](const ColumnTerms& columns) TILERY_INLINE_LAMBDA {
        using Vector = typename Dot::Vector;
        Vector sums[kVectors];
        TILERY_UNROLL
        for (int v = 0; v < kVectors; ++v) sums[v] = bits_as<Vector>(Scaled::first_sums(terms));
        source.begin_group(group++);
        source.template feed_exactly<kForm.quads>(
            [&](const U8(&weights)[kVectors]) TILERY_INLINE_LAMBDA {
              const auto word = Dot::word_at(words);
              TILERY_UNROLL
              for (int v = 0; v < kVectors; ++v) {
                sums[v] = Dot::add(sums[v], weights[v], word);
                keep_in_register(sums[v]);
              }
              words += kQuadDepth;
            });
        TILERY_UNROLL
        for (int v = 0; v < kVectors; ++v) {
          totals[v] = Scaled::add<(kForm.planes > Planes::subscales)>(
              totals[v], Dot::finish(sums[v]), columns, v, splat<F32>(terms->scale),
              splat<F32>(terms->sum));
        }
        ++terms;
      });
  TILERY_UNROLL
  for (int v = 0; v < kVectors; ++v) store(out + v * kLanes, totals[v]);
}

using MultiplyRow = void (*)(const Spans& spans, const GroupTerms& groups,
                             const ColumnDecoder (&decoders)[kVectors], int64_t panel_bytes,
                             const std::byte* words, uint32_t* out);

// Null if the weights have no such form.
template <class Dot, size_t kNext = 0>
TILERY_INLINE MultiplyRow row_loop_for(const Codes& codes, const Spans& spans,
                                       const GroupTerms& groups, bool counts) {
  if constexpr (kNext == sizeof kRowForms / sizeof(RowForm)) {
    return nullptr;
  } else {
    constexpr RowForm kForm = kRowForms[kNext];
    if constexpr (kForm.bits < 8 || !Dot::kNarrow) {
      if (codes.bits == kForm.bits && spans.per_group == 1 && spans.quads == kForm.quads &&
          groups.planes() == kForm.planes && (counts || !kForm.counts) &&
          (kForm.planes != Planes::any || groups.has_minimums()))
        return multiply_row<Dot, kForm>;
    }
    return row_loop_for<Dot, kNext + 1>(codes, spans, groups, counts);
  }
}

}  // namespace tilery::TILERY_ISA
