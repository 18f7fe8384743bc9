// NVIDIA GPUs. See docs/gpu.md.
#pragma once

#include "tilery/target.hpp"

namespace tilery {

// 0 in a build without CUDA, and on a host with no driver.
TILERY_API int gpu_count();

// One of this machine's GPUs.
TILERY_API Target gpu_target(int device = 0);

// Throws Error if a kernel has met a bad value, such as a page id out of range, since the last
// call. It does not wait for the device. Every call on a GPU begins with this.
TILERY_API void check_gpu_inputs();

}  // namespace tilery
