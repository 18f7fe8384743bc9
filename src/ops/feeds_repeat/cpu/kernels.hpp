// The contract between feeds_repeat's driver and its CPU kernels.
#pragma once

#include <cstddef>

#include "base/math.hpp"
#include "target/isa.hpp"
#include "tilery/tensor.hpp"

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

// A gradient adds a row's copies in chunks of this many, and then the chunks in order. Rounding
// then grows far more slowly than in one long sum.
inline constexpr int64_t kChunkCopies = 128;

// One tile of a gradient. Strides count elements.
struct GradJob {
  DType dtype = DType::float32;
  const void* copies = nullptr;  // The tile's first element, in its first row's first copy.
  int64_t copy_stride = 0;
  const void* repeats = nullptr;
  bool wide_repeats = false;
  int64_t repeat_stride = 0;
  Range rows{};
  int64_t elements = 0;
  void* sums = nullptr;  // The tile's first element.
  int64_t sum_stride = 0;
};

struct GradEntries {
  void (*add_up)(const GradJob& job);
};

}  // namespace tilery::ops::feeds_repeat
