#include "ops/lut_matmul/weights/format.hpp"

#include "base/text.hpp"

namespace tilery::ops::lut_matmul {

Dims Plane::stored_shape(int64_t n, int64_t k) const {
  const int64_t rows = ceil_div(n, cell_n);
  const int64_t cells = ceil_div(k, cell_k);
  return cell_entries > 1 ? Dims{rows, cells, cell_entries} : Dims{rows, cells};
}

int64_t Plane::packed_bytes(int64_t n, int64_t k) const {
  const int64_t rows = round_up(ceil_div(n, cell_n), run_in_panel > 0 ? kPanelColumns : 1);
  const int64_t cells = round_up(ceil_div(k, cell_k), greater(run_in_panel, 1));
  return saturating_product(rows, cells, cell_entries, size_of(dtype));
}

void refuse_width(int64_t bits) { fail("lut_matmul: there is no kernel for ", bits, "-bit codes"); }

}  // namespace tilery::ops::lut_matmul
