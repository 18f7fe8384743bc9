#pragma once

#include "ops/dispatch_layout/cuda/entries.hpp"
#include "ops/dispatch_layout/kernels.hpp"
#include "ops/dispatch_layout/problem.hpp"
#include "plan/state.hpp"

namespace tilery::ops::dispatch_layout {

struct DispatchLayoutPlan : detail::PlanState {
  DispatchLayoutProblem problem;
  const CpuKernel* cpu_kernel = nullptr;
  ScratchLayout scratch;
  cuda::Layout gpu;
  int64_t bit_table = 0;  // In the common workspace.
  int64_t word_table = 0;
};

// Each names a kernel for its kind of target, and gives the plan that kernel's blocks and buffers.
void lay_out_cpu_scratch(DispatchLayoutPlan& plan);
void lay_out_gpu_blocks(DispatchLayoutPlan& plan);
void lay_out_ascend_buffers(DispatchLayoutPlan& plan);

// What an Ascend vector core holds while it works on this many tokens.
std::vector<Buffer> ascend_buffers(const DispatchLayoutProblem& problem, int64_t tokens);

}  // namespace tilery::ops::dispatch_layout
