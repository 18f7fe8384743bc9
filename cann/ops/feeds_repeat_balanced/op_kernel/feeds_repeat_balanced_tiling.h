// tilery's own plan, in which each block has one run of the output's elements.
#pragma once

#include <cstdint>

struct FeedsRepeatBalancedTilingData {
  static constexpr int64_t kMaxBlocks = 128;

  int64_t rows;
  int64_t row_elements;
  int64_t output_rows;
  int64_t piece_elements;
  int64_t starts[kMaxBlocks + 1];  // Block b writes from starts[b] to starts[b + 1].
};
