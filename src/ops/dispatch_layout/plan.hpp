#pragma once

#include "ops/dispatch_layout/cpu/kernels.hpp"
#include "ops/dispatch_layout/cuda/entries.hpp"
#include "ops/dispatch_layout/problem.hpp"
#include "plan/state.hpp"

namespace tilery::ops::dispatch_layout {

struct DispatchLayoutPlan : detail::PlanState {
  DispatchLayoutProblem problem;
  ScratchLayout scratch;
  cuda::Layout gpu;
  int64_t bit_table = 0;  // In the shared workspace.
  int64_t word_table = 0;
};

// What an Ascend vector core holds while it works on this many tokens.
std::vector<Buffer> ascend_buffers(const DispatchLayoutProblem& problem, int64_t tokens);

}  // namespace tilery::ops::dispatch_layout
