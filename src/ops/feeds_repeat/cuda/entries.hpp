// The ways into the repeat's CUDA code. Each takes a call whose shapes have been checked.
#pragma once

#include "gpu/execution.hpp"
#include "tilery/feeds_repeat.hpp"

namespace tilery::ops::feeds_repeat::cuda {

// The most that a thread block writes: whole rows, or a piece of one.
inline constexpr int64_t kBlockBytes = 32 << 10;

struct Layout {
  int64_t blocks = 0;
  int64_t block_rows = 0;   // A gradient has no use for this or the next.
  int64_t block_bytes = 0;  // Of each row.
  int64_t ends = 0;         // In the workspace: the output row at which each input row ends ...
  int64_t scan = 0;         // ... and the scratch with which they are added up.
};

TILERY_GPU_ENTRY void repeat(const gpu::Execution& execution, const Layout& layout,
                             const FeedsRepeatArgs& args);

inline constexpr int kGradThreads = 128;  // Each has one element of the gradient.

TILERY_GPU_ENTRY void add_up_copies(const gpu::Execution& execution, const Layout& layout,
                                    const FeedsRepeatGradArgs& args);

}  // namespace tilery::ops::feeds_repeat::cuda
