#include "ops/dispatch_layout/kernels.hpp"

#include "ops/kernels.hpp"

namespace tilery::ops::dispatch_layout {
namespace {

constexpr std::array kCpuKernels{
    on_cpu<Isa::avx512, Entries>("count"),
    on_cpu<Isa::avx2, Entries>("count"),
    on_cpu<Isa::neon, Entries>("count"),
    on_cpu<Isa::portable, Entries>("count"),
};

constexpr auto kGpuKernels = std::to_array<GpuKernel>({
    {on_gpu("count_in_shared"), /*most_counts=*/4096},
    {on_gpu("count_in_outputs")},
});

constexpr std::array kMoveKernels{
    on_cpu<Isa::avx512, MoveEntries>("move"),
    on_cpu<Isa::avx2, MoveEntries>("move"),
    on_cpu<Isa::neon, MoveEntries>("move"),
    on_cpu<Isa::portable, MoveEntries>("move"),
};

}  // namespace

const CpuKernel& choose_cpu_kernel(const Target& target) {
  return first_kernel(kCpuKernels, target.features);
}

const GpuKernel& choose_gpu_kernel(const DispatchLayoutProblem& problem) {
  return first_kernel(kGpuKernels, {}, [&](const GpuKernel& kernel) {
    return problem.num_experts + problem.num_ranks <= kernel.most_counts;
  });
}

const MoveEntries& move_entries(const Checks& checks) {
  return first_kernel(kMoveKernels, active_features()).entries(checks);
}

std::vector<KernelList> kernel_lists() {
  return {{"dispatch_layout", kCpuKernels, kGpuKernels, kAscendKernel},
          {"permute, combine", kMoveKernels}};
}

}  // namespace tilery::ops::dispatch_layout
