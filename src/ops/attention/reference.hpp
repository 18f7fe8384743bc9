// Attention from its definition, in float64. Shares only the validation with the kernels.
#pragma once

#include "ops/attention/problem.hpp"
#include "plan/replay.hpp"

namespace tilery::ops::attention {

// Computes every `row_step`-th (query, head) row, in memory order, and leaves the others alone.
void reference(const AttentionArgs& args, int64_t row_step = 1);

ReplayResult replay(const AttentionProblem& problem, const Tiling& tiling);

}  // namespace tilery::ops::attention
