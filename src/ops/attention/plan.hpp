#pragma once

#include "ops/attention/cpu/kernels.hpp"
#include "ops/attention/cuda/cuts.hpp"
#include "ops/attention/problem.hpp"
#include "plan/state.hpp"

namespace tilery::ops::attention {

// What follows from one request's own shape, and where it lies in packed tensors.
struct RequestLayout {
  int64_t first_query_row = 0;
  int64_t first_key_row = 0;
  int64_t chunk_keys = 0;
  int64_t decode_rows = 0;  // As in Job.
};

struct AttentionPlan : detail::PlanState {
  AttentionProblem problem;
  std::vector<RequestLayout> requests;
  ScratchLayout scratch;
  cuda::Layout gpu;

  // For each tile, the offset of its states in the shared workspace; -1 if it finishes its rows.
  std::vector<int64_t> partial_states;
  // Runs of tiles that share rows, in the order of their keys.
  std::vector<Range> merges;
};

// Each chooses blocks and declares buffers for its kind of target.
void lay_out_cpu_scratch(AttentionPlan& plan);
void lay_out_gpu_blocks(AttentionPlan& plan);
void lay_out_ascend_buffers(const AttentionProblem& problem, Tiling& tiling);

}  // namespace tilery::ops::attention
