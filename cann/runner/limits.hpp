// Bounds on the author's code, and its last words.
#pragma once

#include "job.hpp"

namespace tilery::cann {

// Limits CPU time and memory. A fatal signal is then reported, with the stack, before the end.
void confine(const Job& job);

}  // namespace tilery::cann
