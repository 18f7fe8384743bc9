// The matmul from its definition, one element at a time.
#pragma once

#include <span>

#include "ops/lut_matmul/problem.hpp"

namespace tilery::ops::lut_matmul {

// Row m of x times `weights`, which are those from k = first_k on.
int64_t reference_sum(const TensorView& x, int64_t m, int64_t first_k,
                      std::span<const int8_t> weights);

// Adds the bias, scales, rounds and stores one element.
void reference_write(const LutMatmulArgs& args, int64_t m, int64_t n, int64_t sum);

// Reads `codes` and `tables` as they were given to lut_pack, so that packing is checked too.
// Computes every `column_step`-th column and leaves the others alone.
void reference(const LutMatmulArgs& args, const TensorView& codes, const TensorView& tables,
               int64_t column_step = 1);

}  // namespace tilery::ops::lut_matmul
