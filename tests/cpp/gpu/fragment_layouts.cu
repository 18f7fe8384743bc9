// Compares the shim's fragment layouts with CUTLASS's traits. It runs on the host.
#include <cstdio>
#include <cute/tensor.hpp>

#include "fragments.hpp"

namespace {

using namespace tilery::shim;

int differences = 0;

void expect(const char* what, int lane, int index, int ours, int theirs) {
  if (ours == theirs) return;
  std::printf("%s: lane %d, element %d is at %d, but CUTLASS has %d\n", what, lane, index, ours,
              theirs);
  ++differences;
}

// CUTLASS numbers a matrix's elements by columns.
template <class Instruction>
void compare_mma(const char* name, int per_cell) {
  using Traits = cute::MMA_Traits<Instruction>;
  const auto compare = [&](auto layout, int rows, int count, const auto& element_of) {
    expect(name, 0, 0, 32 * count, cute::size(layout));
    for (int i = 0; i < 32 * count; ++i) {
      const Element ours = element_of(i % 32, i / 32);
      expect(name, i % 32, i / 32, ours.row + rows * ours.column, layout(i % 32, i / 32));
    }
  };
  compare(typename Traits::ALayout{}, 16, 4 * per_cell,
          [&](int lane, int i) { return left_element(lane, i, per_cell); });
  compare(typename Traits::BLayout{}, 8, 2 * per_cell,
          [&](int lane, int i) { return right_element(lane, i, per_cell); });
  compare(typename Traits::CLayout{}, 16, 4, sum_element);
}

// Both of its layouts map a lane and a bit to a bit of the four matrices.
template <class Instruction>
void compare_load(const char* name, bool transposed) {
  using Traits = cute::Copy_Traits<Instruction>;
  for (int i = 0; i < 32 * 8; ++i) {
    const Element ours = loaded_element(i % 32, i / 32, transposed);
    expect(name, i % 32, i / 32, typename Traits::SrcLayout{}(ours.row, 16 * ours.column),
           typename Traits::DstLayout{}(i % 32, i / 32 * 16));
  }
}

}  // namespace

int main() {
  compare_mma<cute::SM80_16x8x16_F32F16F16F32_TN>("float16", 2);
  compare_mma<cute::SM80_16x8x16_F32BF16BF16F32_TN>("bfloat16", 2);
  compare_mma<cute::SM80_16x8x32_S32S8S8S32_TN>("int8", 4);
  compare_load<cute::SM75_U32x4_LDSM_N>("ldmatrix", false);
  compare_load<cute::SM75_U16x8_LDSM_T>("ldmatrix.trans", true);
  return differences == 0 ? 0 : 1;
}
