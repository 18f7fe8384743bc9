#pragma once

#include <cuda_runtime_api.h>

#include "base/text.hpp"

namespace tilery::gpu {

inline void require_success(cudaError_t status, std::string_view doing) {
  if (status == cudaSuccess) return;
  cudaGetLastError();  // Or a later call would report it again.
  fail("CUDA: cannot ", doing, ": ", cudaGetErrorString(status));
}

}  // namespace tilery::gpu
