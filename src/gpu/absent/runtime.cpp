#include "gpu/runtime.hpp"

int tilery::gpu_count() { return 0; }

// NOLINTNEXTLINE(modernize-use-string-view): the real runtime builds its answer.
std::string tilery::gpu::why_no_gpu() {
  return "this build has no CUDA kernels; install it again where nvcc 12.0 or later is on the PATH";
}
