// The vendor's record.
#pragma once

#include <cstdint>

struct FeedsRepeatTilingData {
  uint32_t length;
  uint32_t length_aligned;
  int64_t elem_row;
  int64_t elem_per_loop;
  int64_t max_core_num;
  int64_t core_per_group;
  int64_t core_moreover;
  int64_t empty_size;
  int64_t row_per_core;
  int64_t row_left;
};
