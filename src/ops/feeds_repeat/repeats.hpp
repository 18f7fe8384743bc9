// The counts of copies: their checks, and where each row's copies begin.
#pragma once

#include "base/checks.hpp"
#include "base/math.hpp"

namespace tilery::ops::feeds_repeat {

// A running total of the repeats is kept for every this many input rows. A tile finds its place
// from those.
inline constexpr int64_t kRowsPerTotal = 1024;

struct Repeats {
  const Checks& checks;
  const TensorView& counts;
  int64_t output_size;

  // Names what is wrong with them, if anything is. Slow.
  void check() const;

  // Checks them, and notes how many output rows come before each run of input rows.
  void add_up(std::span<int64_t> totals) const;
};

}  // namespace tilery::ops::feeds_repeat
