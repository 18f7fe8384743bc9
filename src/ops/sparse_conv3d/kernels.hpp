#pragma once

#include "ops/sparse_conv3d/cpu/kernels.hpp"
#include "plan/kernel.hpp"

namespace tilery::ops::sparse_conv3d {

struct CpuKernel : BuiltKernel<ConvEntries> {
  std::optional<DType> only_for{};
};

struct GpuKernel : Kernel {
  int filters = 0;  // Output channels to a thread block.
};

using MapKernel = BuiltKernel<MapEntries>;
using WeightGradKernel = BuiltKernel<WeightGradEntries>;

const CpuKernel& choose_cpu_kernel(DType dtype, const Target& target);
const GpuKernel& choose_gpu_kernel(int64_t out_channels);
const MapKernel& choose_map_kernel(Features features);
const WeightGradKernel& choose_weight_grad_kernel(Features features);

inline constexpr Kernel kGpuWeightGradKernel = on_gpu("chunks");
inline constexpr Kernel kAscendKernel = on_ascend("gather");
inline constexpr Kernel kAscendPairsKernel = on_ascend("map");

}  // namespace tilery::ops::sparse_conv3d
