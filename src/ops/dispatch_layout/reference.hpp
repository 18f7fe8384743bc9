// dispatch_layout from its definition.
#pragma once

#include "ops/dispatch_layout/problem.hpp"
#include "plan/replay.hpp"

namespace tilery::ops::dispatch_layout {

// Writes these tokens' flags, and adds them to the counts.
void reference_tokens(const DispatchLayoutArgs& args, Range tokens);

void reference(const DispatchLayoutArgs& args);

ReplayResult replay(const DispatchLayoutProblem& problem, const Tiling& tiling);

}  // namespace tilery::ops::dispatch_layout
