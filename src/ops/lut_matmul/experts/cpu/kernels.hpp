// What lut_moe does to rows of floats, between its products. Each result depends only on the
// elements at its own place, so its bits are the same however a row is cut.
#pragma once

#include "target/isa.hpp"
#include "tilery/lut_moe.hpp"

namespace tilery::ops::lut_matmul::experts {

struct RowEntries {
  // Writes over `gates`. NaN in either input gives NaN.
  void (*activate)(Activation activation, float limit, float* gates, const float* ups,
                   int64_t count);
  void (*add)(float* sums, const float* terms, float weight, int64_t count);
  void (*write)(DType dtype, void* to, const float* from, int64_t count);
};

}  // namespace tilery::ops::lut_matmul::experts
