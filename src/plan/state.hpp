// The inside of a Plan, and the steps that every planner takes to build one.
#pragma once

#include <memory>

#include "base/checks.hpp"
#include "base/math.hpp"
#include "plan/kernel.hpp"
#include "tilery/context.hpp"
#include "tilery/plan.hpp"

namespace tilery {

// Each operator derives from this to add its problem and whatever its kernels need.
struct detail::PlanState {
  virtual ~PlanState() = default;

  Tiling tiling;

  // The first becomes the tiling's kernel, and later ones its other kernels.
  void add_kernel(const Kernel& kernel);

  // Each reserves part of the plan's workspace, and returns its offset in that part.
  int64_t add_common(int64_t bytes);                     // One copy, for all the cores.
  int64_t add_scratch(const char* name, int64_t bytes);  // A copy for each busy core.

  int64_t common_bytes = 0;
  int64_t scratch_bytes = 0;
  std::vector<const Kernel*> kernels;
  std::vector<Range> core_tiles;  // Indices into tiling.tiles, for each core that has any.
};

// Which of the target's cores an operator runs on.
enum class CoreKind : uint8_t { matrix, vector };

Tiling begin_tiling(const Checks& checks, const Target& target, CoreKind cores, Space space);

// Takes tiles in the order of their cores. Sizes the workspace, and refuses a plan whose buffers
// the target cannot hold.
Plan finish_plan(std::shared_ptr<detail::PlanState> state);

// Where the common part begins. Refuses a plan for another kind of target, and too little room.
std::byte* aligned_workspace(const Plan& plan, TargetKind kind, const Context& context);

template <class State>
const State& state_of(const Plan& plan, const Checks& checks) {
  const auto* state = dynamic_cast<const State*>(&plan.state());
  if (state == nullptr) checks.fail("the plan was made for ", plan.tiling().op);
  return *state;
}

}  // namespace tilery
