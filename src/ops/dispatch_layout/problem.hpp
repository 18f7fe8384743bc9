// What dispatch_layout is asked to compute, and its validation.
#pragma once

#include "base/checks.hpp"
#include "base/math.hpp"
#include "tilery/dispatch_layout.hpp"

namespace tilery::ops::dispatch_layout {

inline constexpr Checks kChecks("dispatch_layout", Devices::cpu_or_gpu);
inline constexpr int64_t kMaxExperts = 1 << 24;

// See ops/run.hpp.
struct Checked {
  const DispatchLayoutArgs& args;
  DispatchLayoutProblem problem;

  int device() const { return args.topk_idx.device; }
  Plan plan(const Target& target) const;
  void run(const Plan& plan, const Context& context) const;
};

Checked resolve(const DispatchLayoutArgs& args);

void validate(const DispatchLayoutProblem& problem, const Checks& checks = kChecks);

// All but the values of the ids.
DispatchLayoutProblem check_routing(const Checks& checks, const TensorView& topk_idx,
                                    int64_t num_experts, int64_t num_ranks,
                                    const std::optional<TensorView>& expert_ranks);

Space space_of(const DispatchLayoutProblem& problem);
void check_outputs(const DispatchLayoutArgs& args);

// Names the first id that is out of range, if there is one. Slow; the kernels say when to call it.
void check_ids(const Checks& checks, const TensorView& topk_idx, int64_t num_experts);

}  // namespace tilery::ops::dispatch_layout
