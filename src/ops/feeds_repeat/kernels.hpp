#pragma once

#include "ops/feeds_repeat/cpu/kernels.hpp"
#include "plan/kernel.hpp"

namespace tilery::ops::feeds_repeat {

struct CpuKernel : BuiltKernel<Entries> {
  bool streaming = false;
};

const CpuKernel& choose_cpu_kernel(int64_t out_bytes, const Target& target);

inline constexpr Kernel kGpuKernel = on_gpu("copy");
inline constexpr Kernel kAscendKernel = on_ascend("copy");

}  // namespace tilery::ops::feeds_repeat
