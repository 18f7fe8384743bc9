// From a call to its kernels, with a plan and a workspace made on the way if the caller has none.
//
// An operator's resolve(args) checks the inputs, once, and gives a *checked call*. That refers to
// the arguments, whose outputs may be filled in afterwards. It has:
//   device()                  where its tensors are
//   plan(target)              a plan for it
//   run(plan, context)        checks the plan and the outputs against it, and runs
#pragma once

#include "gpu/execution.hpp"
#include "plan/execution.hpp"

namespace tilery {

template <class Checked>
void run_with_workspace(const Checked& call, const Plan& plan, Context context = {}) {
  if (context.workspace.data() != nullptr) return call.run(plan, context);
  if (call.device() == kOnHost) {
    // `run` will refuse a plan for another kind of target, whose workspace may be vast.
    const bool runs_here = plan.tiling().target.kind == TargetKind::cpu;
    ThreadWorkspace workspace;
    context.workspace = workspace.take(runs_here ? plan.workspace_bytes() : 0);
    return call.run(plan, context);
  }
  const gpu::OpenQueue queue(Checks(plan.tiling().op), call.device(), context.stream);
  const gpu::Array<std::byte> workspace(queue, plan.workspace_bytes());
  context.workspace = std::span(workspace.data(), plan.workspace_bytes());
  call.run(plan, context);
}

// `given` may be null.
template <class Checked>
Plan plan_for(const Checked& call, const Plan* given = nullptr) {
  return given != nullptr ? *given : call.plan(gpu::target_of(call.device()));
}

template <class Checked>
void plan_and_run(const Checked& call) {
  run_with_workspace(call, plan_for(call));
}

}  // namespace tilery
