#include "ops/attention/cpu/decode.hpp"
#include "ops/attention/cpu/paired_products.hpp"
#include "ops/attention/cpu/prefill.hpp"

namespace tilery::TILERY_ISA {
namespace {

void prefill(const Job& job, std::byte* scratch) { Prefill(job, scratch).run(); }

template <class Products, int kRows>
void decode(const Job& job, std::byte* scratch) {
  Decode<Products, kRows>(job, scratch).run();
}

template <int kRows>
void decode_floats(const Job& job, std::byte* scratch) {
  if constexpr (kHasPairDot) {
    decode<BFloat16Products<kRows>, kRows>(job, scratch);  // That build serves only bfloat16.
  } else {
    with_float_type(job.dtype,
                    [&]<class T>(T) { decode<FloatProducts<T, kRows>, kRows>(job, scratch); });
  }
}

// Eight rows of sums need 32 registers, and a lane for each row.
constexpr bool has_decode(int rows) {
  return rows == 4 || (rows == 2 ? kIsa != Isa::portable : kRegisters == 32 && kLanes >= 8);
}

template <int kRows>
constexpr Attend float_entry() {
  if constexpr (has_decode(kRows)) return decode_floats<kRows>;
  return nullptr;
}

template <int kRows>
constexpr Attend integer_entry() {
  if constexpr (has_decode(kRows) && kIsa != Isa::portable)
    return decode<IntegerProducts<kRows>, kRows>;
  return nullptr;
}

constexpr Entries kEntries{.prefill = prefill,
                           .decode2 = float_entry<2>(),
                           .decode4 = float_entry<4>(),
                           .decode8 = float_entry<8>(),
                           .integer2 = integer_entry<2>(),
                           .integer4 = integer_entry<4>(),
                           .integer8 = integer_entry<8>(),
                           .widened4 = decode<FloatProducts<int8_t, 4>, 4>,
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
