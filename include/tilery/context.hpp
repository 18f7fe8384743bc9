#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "tilery/error.hpp"

namespace tilery {

// Lends threads to an operator. Implement it to run tilery on your own pool.
class TILERY_API Executor {
 public:
  using Task = void (*)(void* state, int worker) noexcept;

  virtual ~Executor() = default;

  // The most workers worth starting at once.
  virtual int concurrency() const = 0;

  // Calls task(state, w) once for each w in [0, workers) and returns when all have returned.
  // Workers never wait for each other, so any order will do, one after another too.
  virtual void run(int workers, Task task, void* state) = 0;
};

// What a call may use. With a plan for a GPU, the workspace is that GPU's memory. Calls that take
// no plan find their own.
struct Context {
  std::span<std::byte> workspace{};  // At least plan.workspace_bytes(), at any alignment.
  Executor* executor = nullptr;      // Null: OpenMP, with num_threads() threads.
  void* stream = nullptr;            // A cudaStream_t. CPU plans ignore it.
};

// The thread count of the default executor, and the core count of host_target().
// Until it is set, it follows OpenMP's count on the calling thread, within a container's CPU quota.
TILERY_API void set_num_threads(int64_t count);
TILERY_API int num_threads();

}  // namespace tilery
