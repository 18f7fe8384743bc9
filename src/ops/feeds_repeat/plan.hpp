#pragma once

#include "ops/feeds_repeat/cuda/entries.hpp"
#include "ops/feeds_repeat/problem.hpp"
#include "plan/state.hpp"

namespace tilery::ops::feeds_repeat {

// A running total of the repeats is kept for every this many input rows. A tile finds its first
// input row from those.
inline constexpr int64_t kRowsPerTotal = 1024;

struct FeedsRepeatPlan : detail::PlanState {
  FeedsRepeatProblem problem;
  int64_t stage = 0;           // In a core's scratch.
  int64_t running_totals = 0;  // In the shared workspace.
  cuda::Layout gpu;
};

}  // namespace tilery::ops::feeds_repeat
