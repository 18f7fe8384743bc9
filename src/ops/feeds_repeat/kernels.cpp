#include "ops/feeds_repeat/kernels.hpp"

#include "ops/kernels.hpp"
#include "target/cpu.hpp"

namespace tilery::ops::feeds_repeat {
namespace {

constexpr auto kCpuKernels = std::to_array<CpuKernel>({
    {on_cpu<Isa::avx512, Entries>("stream"), /*streaming=*/true},
    {on_cpu<Isa::avx512, Entries>("copy")},
    {on_cpu<Isa::avx2, Entries>("stream"), /*streaming=*/true},
    {on_cpu<Isa::avx2, Entries>("copy")},
    {on_cpu<Isa::neon, Entries>("stream"), /*streaming=*/true},
    {on_cpu<Isa::neon, Entries>("copy")},
    {on_cpu<Isa::portable, Entries>("stream"), /*streaming=*/true},
    {on_cpu<Isa::portable, Entries>("copy")},
});

constexpr std::array kGradKernels{
    on_cpu<Isa::avx512, GradEntries>("add"),
    on_cpu<Isa::avx2, GradEntries>("add"),
    on_cpu<Isa::neon, GradEntries>("add"),
    on_cpu<Isa::portable, GradEntries>("add"),
};

}  // namespace

const CpuKernel& choose_cpu_kernel(int64_t out_bytes, const Target& target) {
  return first_kernel(kCpuKernels, target.features, [&](const CpuKernel& kernel) {
    return !kernel.streaming || should_stream(out_bytes, target);
  });
}

const GradKernel& choose_grad_kernel(const Target& target) {
  return first_kernel(kGradKernels, target.features);
}

std::vector<KernelList> kernel_lists() {
  return {{"feeds_repeat", kCpuKernels, kGpuKernel, kAscendKernel},
          {"feeds_repeat_grad", kGradKernels, kGpuGradKernel}};
}

}  // namespace tilery::ops::feeds_repeat
