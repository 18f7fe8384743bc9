// The matmul from its definition, one element at a time.
#pragma once

#include <span>

#include "ops/lut_matmul/problem.hpp"
#include "plan/replay.hpp"

namespace tilery::ops::lut_matmul {

// Row m of x times `weights`, which are those from k = first_k on.
int64_t reference_sum(const TensorView& x, int64_t m, int64_t first_k,
                      std::span<const int8_t> weights);

// Reads `codes` and `tables` as they were given to lut_pack, so that packing is checked too.
// Computes every `column_step`-th column and leaves the others alone.
void reference(const LutMatmulArgs& args, const TensorView& codes, const TensorView& tables,
               int64_t column_step = 1);

// The same, in float64, with x not rounded. `out` may be of any float dtype.
void reference(const LutLinearArgs& args, const TensorView& codes, const TensorView& tables,
               const std::optional<TensorView>& scales, int64_t column_step = 1);

// With `table_per_block`, each block takes the next table, as in the vendor's kernel.
ReplayResult replay(const LutMatmulProblem& problem, const Tiling& tiling, bool table_per_block);

}  // namespace tilery::ops::lut_matmul
