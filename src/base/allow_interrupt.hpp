// Apart from interrupts.hpp, because kernels include it.
#pragma once

namespace tilery {

// Throws if the call has been interrupted. It takes some nanoseconds; a loop that can run for long
// calls it at least every few milliseconds.
void allow_interrupt();

}  // namespace tilery
