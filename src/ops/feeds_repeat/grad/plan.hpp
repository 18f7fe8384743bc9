// The gradient of feeds_repeat: its checked call, and its plan.
#pragma once

#include "ops/feeds_repeat/plan.hpp"
#include "plan/replay.hpp"

namespace tilery::ops::feeds_repeat {

inline constexpr Checks kGradChecks("feeds_repeat_grad", Devices::cpu_or_gpu);

// See ops/run.hpp.
struct CheckedGrad {
  const FeedsRepeatGradArgs& args;
  FeedsRepeatProblem problem;

  int device() const { return args.grad_out.device; }
  Plan plan(const Target& target) const { return plan_feeds_repeat_grad(problem, target); }
  void run(const Plan& plan, const Context& context) const;
};

CheckedGrad resolve(const FeedsRepeatGradArgs& args);

struct GradPlan : detail::PlanState {
  FeedsRepeatProblem problem;
  const GradKernel* cpu_kernel = nullptr;
  int64_t running_totals = 0;  // In the common workspace.
  cuda::Layout gpu;
};

void validate_grad(const FeedsRepeatProblem& problem);
Space grad_space(const FeedsRepeatProblem& problem);  // Its axes are those of the feeds.

// Each row gets an equal number of copies.
ReplayResult replay_grad(const FeedsRepeatProblem& problem, const Tiling& tiling);

}  // namespace tilery::ops::feeds_repeat
