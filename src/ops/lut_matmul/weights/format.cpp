#include "ops/lut_matmul/weights/format.hpp"

#include "base/elements.hpp"
#include "base/text.hpp"

namespace tilery::ops::lut_matmul {

void WeightFormat::for_each_plane(int64_t n, int64_t k,
                                  FunctionRef<void(const Plane&)> visit) const {
  const int64_t panels = ceil_div(n, kPanelColumns);
  const int64_t groups = ceil_div(k, group_k);
  const auto visit_cells = [&](PlaneIndex index, DType dtype, int64_t cells) {
    const int64_t bytes = saturating_product(panels, cells, kPanelColumns, size_of(dtype));
    visit({index, dtype, {n, cells}, bytes});
  };
  visit({kCodes,
         DType::uint8,
         {n, ceil_div(k * bits, 8)},
         saturating_product(panels, lines_for(k, bits), kLineBytes)});
  const Dims tables = is_even() ? Dims{1, 1, 1} : Dims{ceil_div(n, group_n), groups, 1 << bits};
  visit({kTables, DType::int8, tables, element_count(tables)});
  if (has_scales) visit_cells(kScales, scale_dtype, ceil_div(k, block_k()));
  if (subscales == Subscales::bytes) visit_cells(kSubscales, DType::int8, groups);
  if (subscales == Subscales::nibbles) visit_cells(kSubscales, DType::uint8, groups);
  if (has_mins) visit_cells(kMins, scale_dtype, ceil_div(k, block_k()));
  if (has_zeros) visit_cells(kZeros, DType::uint8, groups);
  if (has_order) visit({kOrder, DType::int32, {k}, 4 * k});
}

void refuse_width(int64_t bits) { fail("lut_matmul: there is no kernel for ", bits, "-bit codes"); }

}  // namespace tilery::ops::lut_matmul
