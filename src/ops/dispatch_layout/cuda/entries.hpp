// The ways into the routing's CUDA code. Each takes a call whose shapes have been checked.
#pragma once

#include "gpu/execution.hpp"
#include "tilery/dispatch_layout.hpp"

namespace tilery::ops::dispatch_layout::cuda {

inline constexpr int kLayoutThreads = 256;

struct Layout {
  int64_t blocks = 0;
  int64_t tokens_of_block = 0;
  bool counts_privately = false;  // In shared memory. Otherwise, straight into the outputs.
};

TILERY_GPU_ENTRY void lay_out(const gpu::Queue& queue, const Layout& layout,
                              const DispatchLayoutArgs& args);
TILERY_GPU_ENTRY void find_slots(const gpu::Queue& queue, const DispatchSlotsArgs& args,
                                 const DispatchSlotViews& out);
TILERY_GPU_ENTRY void permute(const gpu::Queue& queue, const PermuteArgs& args);
TILERY_GPU_ENTRY void combine(const gpu::Queue& queue, const CombineArgs& args);
TILERY_GPU_ENTRY void combine_grad(const gpu::Queue& queue, const CombineGradArgs& args);

}  // namespace tilery::ops::dispatch_layout::cuda
