#pragma once

#include "base/checks.hpp"
#include "tilery/dispatch_layout.hpp"

namespace tilery::ops::dispatch_layout {

inline constexpr Checks kPermuteChecks("permute", Devices::cpu_or_gpu);
inline constexpr Checks kCombineChecks("combine", Devices::cpu_or_gpu);
inline constexpr Checks kCombineGradChecks("combine_grad", Devices::cpu_or_gpu);

// Each validates the inputs' shapes first.
Dims out_shape(const PermuteArgs& args);
Dims out_shape(const CombineArgs& args);
Dims grad_rows_shape(const CombineGradArgs& args);

}  // namespace tilery::ops::dispatch_layout
