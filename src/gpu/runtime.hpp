// All that host code asks of CUDA. It is supplied by cuda/, or by absent/ in a build without nvcc,
// or by the tests' shim.
#pragma once

#include <cstdint>
#include <memory>

#include "base/memory.hpp"
#include "tilery/gpu.hpp"

// Declares a function that a .cu file defines. A build without CUDA links without it, and never
// calls it, because no Queue can be opened there.
#define TILERY_GPU_ENTRY [[gnu::weak]]

namespace tilery::gpu {

struct Queue {
  int device = 0;
  void* stream = nullptr;
};

// Why there is no GPU to use, when gpu_count() is 0.
std::string why_no_gpu();

TILERY_GPU_ENTRY Target describe_device(int device);

// Returns the thread's context, for restore_context(). It may have none: going back by a device's
// index would then make one on that device.
TILERY_GPU_ENTRY void* make_current(int device);
TILERY_GPU_ENTRY void restore_context(void* context) noexcept;

struct OutOfDeviceMemory : OutOfMemory {
  using OutOfMemory::OutOfMemory;
};

// Scratch serves one call, and is released in the order of its stream. Kept memory serves later
// calls on any stream: each ends in note_use(), and the release waits for them all.
enum class Lifetime : uint8_t { scratch, kept };

TILERY_GPU_ENTRY std::shared_ptr<void> allocate(const Queue& queue, int64_t bytes,
                                                Lifetime lifetime = Lifetime::scratch);
TILERY_GPU_ENTRY void note_use(const Queue& queue) noexcept;

// Between any two of host and device. wait() before the host's memory is read or released.
TILERY_GPU_ENTRY void copy(const Queue& queue, void* to, const void* from, int64_t bytes);
TILERY_GPU_ENTRY void wait(const Queue& queue);

// For every stream of a device, at exit, when an error no longer matters.
TILERY_GPU_ENTRY void wait_for_device(int device) noexcept;

// Host memory that every device can write to, at the same address. It is never released.
TILERY_GPU_ENTRY void* allocate_mapped(int64_t bytes);

}  // namespace tilery::gpu
