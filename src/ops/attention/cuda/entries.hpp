// The ways into attention's CUDA code. Each takes a call whose shapes have been checked.
#pragma once

#include "gpu/execution.hpp"
#include "ops/attention/cuda/cuts.hpp"
#include "ops/attention/problem.hpp"
#include "ops/attention/rotary.hpp"

namespace tilery::ops::attention::cuda {

TILERY_GPU_ENTRY void attend(const gpu::Execution& execution, const Layout& layout,
                             const Checked& call, bool on_tensor_cores);

TILERY_GPU_ENTRY void append(const gpu::Queue& queue, const AppendKvArgs& args, int64_t batch);

TILERY_GPU_ENTRY void merge(const gpu::Queue& queue, std::span<const AttentionState> states,
                            const MutableTensorView& out, const MutableTensorView& lse);

TILERY_GPU_ENTRY void rotate(const gpu::Queue& queue, const RotaryArgs& args);

}  // namespace tilery::ops::attention::cuda
