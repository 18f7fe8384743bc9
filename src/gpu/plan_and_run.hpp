#pragma once

#include "gpu/execution.hpp"
#include "plan/execution.hpp"

namespace tilery {

// What the calls that take no plan do. On a GPU they use the default stream.
template <class Args, class Planner>
void plan_and_run_on(int device, const Args& args, const Planner& planner) {
  const Plan plan = planner(problem_of(args), gpu::target_of(device));
  if (device == kOnHost) return run(plan, args, default_context(plan));
  const gpu::OpenQueue queue(Checks(plan.tiling().op), device, nullptr);
  const gpu::Array<std::byte> workspace(queue, plan.workspace_bytes());
  run(plan, args, {.workspace = std::span(workspace.data(), plan.workspace_bytes())});
}

}  // namespace tilery
