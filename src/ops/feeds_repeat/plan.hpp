#pragma once

#include "ops/feeds_repeat/cuda/entries.hpp"
#include "ops/feeds_repeat/kernels.hpp"
#include "ops/feeds_repeat/problem.hpp"
#include "plan/state.hpp"

namespace tilery::ops::feeds_repeat {

struct FeedsRepeatPlan : detail::PlanState {
  FeedsRepeatProblem problem;
  const CpuKernel* cpu_kernel = nullptr;
  bool in_cache = false;
  int64_t stage = 0;           // In a core's scratch.
  int64_t running_totals = 0;  // In the common workspace.
  cuda::Layout gpu;
};

// Each names a kernel for its kind of target, and gives the plan that kernel's blocks and buffers.
void lay_out_cpu_scratch(FeedsRepeatPlan& plan);
void lay_out_gpu_blocks(FeedsRepeatPlan& plan);
void lay_out_ascend_buffers(FeedsRepeatPlan& plan);

}  // namespace tilery::ops::feeds_repeat
