// The contract between feeds_repeat's driver and its CPU kernels.
#pragma once

#include <cstddef>

#include "base/math.hpp"
#include "target/isa.hpp"

namespace tilery::ops::feeds_repeat {

// Short rows are put together in a stage of this size, then written out as whole lines.
inline constexpr int64_t kStageBytes = 1024;
inline constexpr int64_t kShortRowBytes = 4 * kLineBytes;
inline constexpr int64_t kScratchBytes = kLineBytes + kStageBytes + kShortRowBytes + kLineBytes;

// One tile: whole rows, or part of one row. Either way its output has no gaps.
struct Job {
  const std::byte* source = nullptr;  // The tile's first column in input row 0.
  int64_t source_stride = 0;
  const std::byte* source_end = nullptr;  // Vectors may read up to here.
  int64_t row_bytes = 0;
  const void* repeats = nullptr;
  bool wide_repeats = false;  // int64 rather than int32.
  int64_t repeat_stride = 0;
  Range input_rows{};       // From the one that the tile begins in, to the last there is.
  int64_t copies_done = 0;  // Of the first of those, by earlier tiles.
  std::byte* out = nullptr;
  int64_t out_rows = 0;
  bool streaming = false;
  bool in_cache = false;  // The whole output fits there.
};

struct Entries {
  void (*repeat)(const Job& job, std::byte* scratch);
};

}  // namespace tilery::ops::feeds_repeat
