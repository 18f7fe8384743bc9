#pragma once

#include "ops/feeds_repeat/cpu/kernels.hpp"
#include "plan/kernel.hpp"

namespace tilery::ops::feeds_repeat {

struct CpuKernel : BuiltKernel<Entries> {
  bool streaming = false;
};

using GradKernel = BuiltKernel<GradEntries>;

const CpuKernel& choose_cpu_kernel(int64_t out_bytes, const Target& target);
const GradKernel& choose_grad_kernel(const Target& target);

inline constexpr Kernel kGpuKernel = on_gpu("copy");
inline constexpr Kernel kGpuGradKernel = on_gpu("add");
inline constexpr Kernel kAscendKernel = on_ascend("copy");

}  // namespace tilery::ops::feeds_repeat
