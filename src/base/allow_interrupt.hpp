// Apart from interrupts.hpp, because kernels include it.
#pragma once

#include "base/math.hpp"

namespace tilery {

// Throws if the call has been interrupted. It takes some nanoseconds; a loop that can run for long
// calls it at least every few milliseconds.
void allow_interrupt();

// Calls body(piece) on pieces of `rows` that each take some milliseconds to write.
template <class Body>
void in_interruptible_pieces(Range rows, int64_t row_bytes, const Body& body) {
  const int64_t step = ceil_div(int64_t{32} << 20, greater(row_bytes, 1));
  for (; !rows.empty(); rows.begin += step) {
    body(rows.intersect({rows.begin, rows.begin + step}));
    allow_interrupt();
  }
}

}  // namespace tilery
