#pragma once

#include "gpu/execution.hpp"
#include "plan/execution.hpp"

namespace tilery {

// Runs on tensors of that device, and finds a workspace there if the context has none.
template <class Args>
void run_on(int device, const Plan& plan, const Args& args, Context context = {}) {
  if (context.workspace.data() != nullptr) return run(plan, args, context);
  if (device == kOnHost) {
    // `run` will refuse a plan for another kind of target, whose workspace may be vast.
    const bool runs_here = plan.tiling().target.kind == TargetKind::cpu;
    ThreadWorkspace workspace;
    context.workspace = workspace.take(runs_here ? plan.workspace_bytes() : 0);
    return run(plan, args, context);
  }
  const gpu::OpenQueue queue(Checks(plan.tiling().op), device, context.stream);
  const gpu::Array<std::byte> workspace(queue, plan.workspace_bytes());
  context.workspace = std::span(workspace.data(), plan.workspace_bytes());
  run(plan, args, context);
}

// What the calls that take no plan do. On a GPU they use the default stream.
template <class Args, class Planner>
void plan_and_run_on(int device, const Args& args, const Planner& planner) {
  run_on(device, planner(problem_of(args), gpu::target_of(device)), args);
}

}  // namespace tilery
