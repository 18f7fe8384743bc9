// One call on a GPU: its device, its stream and, with a plan, its workspace.
#pragma once

#include "gpu/runtime.hpp"
#include "plan/state.hpp"

namespace tilery::gpu {

// Makes the device current while it lives. Refuses a device that is not there, and reports any bad
// value that an earlier call has met.
class OpenQueue : public Queue {
 public:
  OpenQueue(const Checks& checks, int index, void* cuda_stream);
  ~OpenQueue();
  OpenQueue(const OpenQueue&) = delete;
  OpenQueue& operator=(const OpenQueue&) = delete;

  // For a call on weights or a map, which must not be released until its kernels have ended.
  void use_kept_memory() const { uses_kept_memory_ = true; }

 private:
  void* callers_context_ = nullptr;
  mutable bool uses_kept_memory_ = false;
};

class Execution : public OpenQueue {
 public:
  // Refuses a plan for another kind of target, and a workspace that is too small. `kernels` are
  // those of the plan's that this call takes.
  Execution(const Plan& plan, int index, const Context& context,
            std::span<const Kernel* const> kernels);
  Execution(const Plan& plan, int index, const Context& context)
      : Execution(plan, index, context, plan.state().kernels) {}

  template <class T>
  T* common(int64_t offset) const {
    return reinterpret_cast<T*>(common_ + offset);
  }

 private:
  std::byte* common_;
};

// Device memory that its owners share.
template <class T>
class Array {
 public:
  Array() = default;
  Array(const Queue& queue, int64_t count, Lifetime lifetime = Lifetime::scratch)
      : memory_(allocate(queue, saturating_product(count, sizeof(T)), lifetime)) {}

  T* data() const { return static_cast<T*>(memory_.get()); }

 private:
  std::shared_ptr<void> memory_;
};

// This CPU for kOnHost, and otherwise that GPU.
Target target_of(int device);

// Tiles a dense space in runs of whole blocks, with axis order[0] varying slowest, and returns how
// many blocks those tiles hold. A kernel starts a thread block for each, in that order.
int64_t split_into_blocks(Tiling& tiling, const std::vector<int>& order);

}  // namespace tilery::gpu
