#pragma once

#include "ops/dispatch_layout/cpu/kernels.hpp"
#include "ops/dispatch_layout/cpu/move_kernels.hpp"
#include "plan/kernel.hpp"
#include "tilery/dispatch_layout.hpp"

namespace tilery::ops::dispatch_layout {

using CpuKernel = BuiltKernel<Entries>;

struct GpuKernel : Kernel {
  int64_t most_counts = 0;  // That a thread block keeps in shared memory. With 0, it keeps none.
};

const CpuKernel& choose_cpu_kernel(const Target& target);
const GpuKernel& choose_gpu_kernel(const DispatchLayoutProblem& problem);
inline constexpr Kernel kAscendKernel = on_ascend("count");

// For permute and combine, on this CPU.
const MoveEntries& move_entries(const Checks& checks);

}  // namespace tilery::ops::dispatch_layout
