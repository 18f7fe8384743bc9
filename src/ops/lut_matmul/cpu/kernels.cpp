#include "ops/lut_matmul/cpu/multiplier.hpp"

namespace tilery::TILERY_ISA {
namespace {

constexpr MatmulEntries kEntries{{
    {multiply_entry<Exact, Sums::narrow, Feed::direct>(),
     multiply_entry<Exact, Sums::narrow, Feed::slabs>()},
    {multiply_entry<Exact, Sums::bytes, Feed::direct>(),
     multiply_entry<Exact, Sums::bytes, Feed::slabs>()},
    {multiply_entry<Exact, Sums::halves, Feed::direct>(),
     multiply_entry<Exact, Sums::halves, Feed::slabs>()},
}};

}  // namespace
}  // namespace tilery::TILERY_ISA

namespace tilery {

template <>
const ops::lut_matmul::MatmulEntries&
entries_in<ops::lut_matmul::MatmulEntries, TILERY_ISA::kIsa>() {
  return TILERY_ISA::kEntries;
}

}  // namespace tilery
