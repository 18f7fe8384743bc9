// The gradient of a convolution's weight and bias: its checked call, and its plan.
#pragma once

#include "ops/sparse_conv3d/plan.hpp"
#include "plan/replay.hpp"

namespace tilery::ops::sparse_conv3d {

inline constexpr Checks kWeightGradChecks("sparse_conv3d_weight_grad", Devices::cpu_or_gpu);

// A filter is one output channel. The tap after the last is the bias.
enum WeightGradAxis : uint8_t { kTap, kFilter, kOutput };

// See ops/run.hpp.
struct CheckedWeightGrad {
  const SparseConv3dWeightGradArgs& args;
  SparseConv3dProblem problem;

  int device() const { return args.features.device; }
  Plan plan(const Target& target) const;
  void run(const Plan& plan, const Context& context) const;
};

CheckedWeightGrad resolve(const SparseConv3dWeightGradArgs& args);

struct WeightGradPlan : detail::PlanState {
  ConvSizes sizes;
  const WeightGradKernel* cpu_kernel = nullptr;
  WeightGradLayout scratch;
  int64_t sums = 0;  // In the common workspace.
  cuda::WeightGradLayout gpu;
};

Space weight_grad_space(const ConvSizes& sizes);

// The plan that had these valid sizes and these tiles, which only the map could give again.
Plan restore_weight_grad_plan(const ConvSizes& sizes, const Tiling& tiling);

ReplayResult replay_weight_grad(const SparseMap& map, int64_t out_channels, const Tiling& tiling);

}  // namespace tilery::ops::sparse_conv3d
