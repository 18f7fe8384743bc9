#pragma once

#include "ops/sparse_conv3d/cuda/entries.hpp"
#include "ops/sparse_conv3d/kernels.hpp"
#include "ops/sparse_conv3d/problem.hpp"
#include "plan/state.hpp"

namespace tilery::ops::sparse_conv3d {

// A plan keeps these and not the map, so it serves any map of the same sizes.
struct ConvSizes {
  int64_t inputs = 0;
  int64_t outputs = 0;
  int64_t pairs = 0;
  Size3 kernel{};
  int64_t in_channels = 0;
  int64_t out_channels = 0;
  DType dtype = DType::float32;
};

ConvSizes sizes_of(const SparseConv3dProblem& problem);
void validate(const Checks& checks, const ConvSizes& sizes);
void require_planned(const Checks& checks, const SparseConv3dProblem& problem,
                     const ConvSizes& planned);

// How many outputs to take at once, so that their rows and their inputs' stay in L2.
int64_t outputs_in_cache(const ConvSizes& sizes, const Target& target);

struct ConvPlan : detail::PlanState {
  ConvSizes sizes;
  const CpuKernel* cpu_kernel = nullptr;
  ScratchLayout scratch;
  cuda::Layout gpu;
  int64_t packed_weights = 0;  // In the common workspace.
};

struct PairsPlan : detail::PlanState {
  SparseConv3dPairsProblem problem;
  const MapKernel* cpu_kernel = nullptr;
  int64_t tap_tables = 0;  // In the common workspace.
};

// Each names a kernel for its kind of target, and gives the plan that kernel's blocks and buffers.
void lay_out_cpu_scratch(ConvPlan& plan);
void lay_out_gpu_blocks(ConvPlan& plan);
void lay_out_ascend_buffers(ConvPlan& plan);
void lay_out_cpu_scratch(PairsPlan& plan);
void lay_out_ascend_buffers(PairsPlan& plan);

// The plan that had these valid sizes and these tiles, which only the map could give again.
Plan restore_conv_plan(const ConvSizes& sizes, const Tiling& tiling);

// All but the weights, the bias and the ReLU.
ConvJob job_for(const ConvPlan& plan, const SparseMap& map, const TensorView& features,
                const MutableTensorView& out);

// What an Ascend vector core holds while it fills this many slots of this many voxels.
std::vector<Buffer> ascend_pairs_buffers(int64_t voxels, int64_t taps);

}  // namespace tilery::ops::sparse_conv3d
