#pragma once

#include "ops/attention/cuda/cuts.hpp"
#include "ops/attention/kernels.hpp"
#include "ops/attention/problem.hpp"
#include "plan/state.hpp"

namespace tilery::ops::attention {

// Either is null if the problem rules out its kind of cache.
struct CpuKernels {
  const CpuKernel* for_floats = nullptr;
  const CpuKernel* for_int8 = nullptr;

  bool operator==(const CpuKernels&) const = default;
  const CpuKernel& usual() const { return *(for_floats != nullptr ? for_floats : for_int8); }
};

// What follows from one request's own shape, and where it lies in packed tensors.
struct RequestLayout {
  int64_t first_query_row = 0;
  int64_t first_key_row = 0;
  KeyChunks chunks{};           // On a CPU, as are the rest.
  int64_t decode_rows = 0;      // To a KV head; 0 if prefill takes it.
  int64_t first_gathered = -1;  // Its place among the shared prefix's queries, if it has one.
  CpuKernels kernels{};
};

struct AttentionPlan : detail::PlanState {
  AttentionProblem problem;
  std::vector<RequestLayout> requests;  // One for each region of the space.
  ScratchLayout scratch;
  cuda::Layout gpu;

  // For each tile, the offset of its states in the common workspace; -1 if it finishes its rows.
  std::vector<int64_t> partial_states;
  // Runs of tiles that share rows, in the order of their keys.
  std::vector<Range> merges;

  // For a shared prefix: its queries, and the offsets of their states over it and over the rest.
  std::vector<Query> gathered;
  int64_t prefix_states = 0;
  int64_t own_states = 0;
};

// Each names a kernel for its kind of target, and gives the plan that kernel's blocks and buffers.
void lay_out_cpu_scratch(AttentionPlan& plan);
void lay_out_gpu_blocks(AttentionPlan& plan);
void lay_out_ascend_buffers(AttentionPlan& plan);

// A CPU's kernels decide how a request is cut, and so are chosen first.
void choose_cpu_kernels(AttentionPlan& plan);

// Sets what `args` leaves at its default to what the plan was made for, and so points into it.
void fill_in(AttentionArgs& args, const Plan& plan);

}  // namespace tilery::ops::attention
