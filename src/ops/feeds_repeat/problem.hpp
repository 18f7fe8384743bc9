// What feeds_repeat is asked to compute, and its validation.
#pragma once

#include "base/checks.hpp"
#include "base/math.hpp"
#include "ops/feeds_repeat/repeats.hpp"
#include "tilery/feeds_repeat.hpp"

namespace tilery::ops::feeds_repeat {

inline constexpr Checks kChecks("feeds_repeat", Devices::cpu_or_gpu);

enum AxisIndex : uint8_t { kRow, kElement };  // Of the output.

// See ops/run.hpp.
struct Checked {
  const FeedsRepeatArgs& args;
  FeedsRepeatProblem problem;

  int device() const { return args.feeds.device; }
  Plan plan(const Target& target) const;
  void run(const Plan& plan, const Context& context) const;
};

Checked resolve(const FeedsRepeatArgs& args);

void validate(const FeedsRepeatProblem& problem);
void require_planned(const Checks& checks, const FeedsRepeatProblem& problem,
                     const FeedsRepeatProblem& planned);
Space space_of(const FeedsRepeatProblem& problem);
Dims out_shape(const FeedsRepeatArgs& args);
void check_output(const FeedsRepeatArgs& args);

}  // namespace tilery::ops::feeds_repeat
