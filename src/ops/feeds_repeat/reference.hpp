// feeds_repeat from its definition.
#pragma once

#include <vector>

#include "ops/feeds_repeat/problem.hpp"
#include "plan/replay.hpp"

namespace tilery::ops::feeds_repeat {

class Reference {
 public:
  explicit Reference(const FeedsRepeatArgs& args);

  // Writes some elements of some output rows.
  void write(Range rows, Range elements) const;

  int64_t row_elements() const { return row_elements_; }

 private:
  const FeedsRepeatArgs& args_;
  int64_t row_elements_;
  std::vector<int64_t> ends_;  // For each input row, the output row after its last copy.
};

void reference(const FeedsRepeatArgs& args);

// Without `repeats`, each row gets an equal number of copies.
ReplayResult replay(const FeedsRepeatProblem& problem,
                    const std::optional<std::vector<int64_t>>& repeats, const Tiling& tiling);

}  // namespace tilery::ops::feeds_repeat
