// dispatch_layout from its definition.
#pragma once

#include "ops/dispatch_layout/problem.hpp"

namespace tilery::ops::dispatch_layout {

// Validates the call and zeroes the two counts.
void reference_begin(const DispatchLayoutArgs& args);

// Writes these tokens' flags, and adds them to the counts.
void reference_tokens(const DispatchLayoutArgs& args, Range tokens);

void reference(const DispatchLayoutArgs& args);

}  // namespace tilery::ops::dispatch_layout
