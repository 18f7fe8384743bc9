#include "gpu/runtime.hpp"

int tilery::gpu_count() { return 0; }

std::string tilery::gpu::why_no_gpu() {
  return "this build has no CUDA kernels; install it again where nvcc is on the PATH";
}
