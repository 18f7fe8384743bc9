#pragma once

#include "ops/lut_matmul/kernels.hpp"
#include "ops/lut_matmul/problem.hpp"
#include "plan/geometry.hpp"
#include "plan/state.hpp"

namespace tilery::ops::lut_matmul {

struct TiledProduct : detail::PlanState {
  LutMatmulProblem problem;
  ScratchLayout scratch;
  cuda::Layout gpu;
};

// Each offset is in the common workspace.
struct LutMatmulPlan : TiledProduct {
  CpuKernels<MatmulEntries> cpu_kernels;
  int64_t rounded_offsets = 0;
};

struct LutLinearPlan : TiledProduct {
  CpuKernels<LinearEntries> cpu_kernels;
  int64_t quantised = 0;
};

// Multiply-adds that take about as long as waking a thread.
inline constexpr double kThreadCost = 500'000;

// Each names a kernel for its kind of target, and gives the plan that kernel's blocks and buffers.
// Those with a result return the grid along which tiles may be cut.
Point lay_out_cpu_scratch(LutMatmulPlan& plan);
Point lay_out_cpu_scratch(LutLinearPlan& plan);
Point lay_out_ascend_buffers(TiledProduct& plan);
void lay_out_gpu_blocks(TiledProduct& plan, bool scaled);

inline Job job_for(Job whole, const Tile& tile) {
  whole.rows = along(tile.box, kM);
  whole.columns = along(tile.box, kN);
  return whole;
}

// Ascend's matrix unit takes 1- and 2-bit codes as 4-bit weights, and 4-bit codes as 8-bit ones,
// in granules of 32 bytes.
constexpr int64_t ascend_weight_bits(int64_t code_bits) { return code_bits == 4 ? 8 : 4; }
constexpr int64_t ascend_granule(int64_t code_bits) { return 256 / ascend_weight_bits(code_bits); }

}  // namespace tilery::ops::lut_matmul
