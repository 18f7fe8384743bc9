#include "ops/attention/cpu/decode.hpp"
#include "ops/attention/cpu/paired_products.hpp"
#include "ops/attention/cpu/prefill.hpp"

namespace tilery::TILERY_ISA {
namespace {

void prefill(const Job& job, std::byte* scratch) { Prefill(job, scratch).run(); }

template <Multiplies kWhat, int kRows, bool kStaged>
void decode_as(const Job& job, std::byte* scratch) {
  if constexpr (kWhat == Multiplies::integers) {
    decode<IntegerProducts<kRows>, kRows, kStaged>(job, scratch);
  } else if constexpr (kWhat == Multiplies::widened) {
    decode<FloatProducts<int8_t, kRows>, kRows, kStaged>(job, scratch);
  } else if constexpr (kHasPairDot) {
    decode<BFloat16Products<kRows>, kRows, kStaged>(job, scratch);  // That build has only bfloat16.
  } else {
    with_float_type(job.cache_dtype, [&]<class T>(T) {
      decode<FloatProducts<T, kRows>, kRows, kStaged>(job, scratch);
    });
  }
}

// These are the ones that the table in ../kernels.cpp has rows for.
constexpr bool has_decode(Multiplies what, int rows) {
  const bool has_integers = kIsa != Isa::portable && !kIsNeon;
  if (what == Multiplies::integers && !has_integers) return false;
  if (rows == 4) return true;
  if (what == Multiplies::widened) return rows == 2 && kIsNeon;
  // Eight rows of sums need 32 registers, and a lane for each row.
  return rows == 2 ? kIsa != Isa::portable : kRegisters == 32 && kLanes >= 8;
}

template <Multiplies kWhat, int kRows, bool kStaged = false>
constexpr Attend entry() {
  if constexpr (has_decode(kWhat, kRows)) return decode_as<kWhat, kRows, kStaged>;
  return nullptr;
}

template <Multiplies kWhat>
constexpr DecodeEntries decodes() {
  return {entry<kWhat, 2>(), entry<kWhat, 4>(), entry<kWhat, 8>(), entry<kWhat, 4, true>()};
}

constexpr Entries kEntries{
    .prefill = prefill,
    .decode = {decodes<Multiplies::floats>(), decodes<Multiplies::integers>(),
               decodes<Multiplies::widened>()},
    .fold = fold_state,
    .finish = finish_row};

}  // namespace
}  // namespace tilery::TILERY_ISA

namespace tilery {

template <>
const ops::attention::Entries& entries_in<ops::attention::Entries, TILERY_ISA::kIsa>() {
  return TILERY_ISA::kEntries;
}

}  // namespace tilery
