#include "ops/sparse_conv3d/kernels.hpp"

#include "ops/kernels.hpp"

namespace tilery::ops::sparse_conv3d {
namespace {

constexpr auto kCpuKernels = std::to_array<CpuKernel>({
    {on_cpu<Isa::avx512bf16, ConvEntries>("gather"), DType::bfloat16},
    {on_cpu<Isa::avx512, ConvEntries>("gather")},
    {on_cpu<Isa::avx2, ConvEntries>("gather")},
    {on_cpu<Isa::neonbf16, ConvEntries>("gather"), DType::bfloat16},
    {on_cpu<Isa::neon, ConvEntries>("gather")},
    {on_cpu<Isa::portable, ConvEntries>("gather")},
});

constexpr auto kGpuKernels = std::to_array<GpuKernel>({
    {on_gpu("gather16"), 16},
    {on_gpu("gather32"), 32},
    {on_gpu("gather64"), 64},
});

constexpr std::array kMapKernels{
    on_cpu<Isa::avx512, MapEntries>("map"),
    on_cpu<Isa::avx2, MapEntries>("map"),
    on_cpu<Isa::neon, MapEntries>("map"),
    on_cpu<Isa::portable, MapEntries>("map"),
};

constexpr std::array kWeightGradKernels{
    on_cpu<Isa::avx512, WeightGradEntries>("chunks"),
    on_cpu<Isa::avx2, WeightGradEntries>("chunks"),
    on_cpu<Isa::neon, WeightGradEntries>("chunks"),
    on_cpu<Isa::portable, WeightGradEntries>("chunks"),
};

}  // namespace

const CpuKernel& choose_cpu_kernel(DType dtype, const Target& target) {
  return first_kernel(kCpuKernels, target.features, [&](const CpuKernel& kernel) {
    return kernel.only_for.value_or(dtype) == dtype;
  });
}

const GpuKernel& choose_gpu_kernel(int64_t out_channels) {
  return first_kernel(kGpuKernels, {},
                      [&](const GpuKernel& kernel) { return out_channels <= kernel.filters; });
}

const MapKernel& choose_map_kernel(Features features) {
  return first_kernel(kMapKernels, features);
}

const WeightGradKernel& choose_weight_grad_kernel(Features features) {
  return first_kernel(kWeightGradKernels, features);
}

std::vector<KernelList> kernel_lists() {
  return {{"sparse_conv3d", kCpuKernels, kGpuKernels, kAscendKernel},
          {"sparse_conv3d_weight_grad", kWeightGradKernels, kGpuWeightGradKernel},
          {"sparse_map, sparse_conv3d_pairs", kMapKernels, kAscendPairsKernel}};
}

}  // namespace tilery::ops::sparse_conv3d
