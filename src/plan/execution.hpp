// One run of a plan on CPU threads: its workspace, and who takes which tile.
#pragma once

#include "base/allow_interrupt.hpp"
#include "base/memory.hpp"
#include "base/parallel.hpp"
#include "plan/state.hpp"

namespace tilery {

class Execution {
 public:
  // Refuses a plan for another kind of target, and a workspace that is too small.
  Execution(const Plan& plan, const Context& context);

  const Workers& workers() const { return workers_; }

  template <class T>
  T* common(int64_t offset) const {
    return reinterpret_cast<T*>(common_ + offset);
  }

  std::byte* scratch(int worker) const { return core_part(worker) + kLineBytes; }

  // Calls body(tile index, scratch) once for each tile. A worker starts with its own core's
  // tiles, then takes what others have not yet begun.
  void for_each_tile(FunctionRef<void(int64_t, std::byte*)> body) const;

 private:
  std::byte* core_part(int64_t core) const {
    return common_ + state_.common_bytes + core * (kLineBytes + state_.scratch_bytes);
  }

  const detail::PlanState& state_;
  Workers workers_;
  std::byte* common_;
};

}  // namespace tilery
