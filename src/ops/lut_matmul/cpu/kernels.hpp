// The contract between the matmul's packer, planner, driver and CPU kernels.
//
// Codes are packed in panels of 16 columns of the output. A panel is a run of 64-byte lines along
// K. In a line, each column has 4 bytes; field f (of `bits` bits) of its byte j holds the code for
// k = 4 * f + j, counted from the line's first k. So one shift, mask and table look-up turns a line
// into 4 consecutive weights for each column, which is the operand of a byte dot product.
// The layout is the same for every instruction set.
//
// That instruction wants unsigned weights. Tables are therefore stored less their lowest entry,
// and lowest * (sum of a row of x) is added back. Sums wrap on the way; the result fits.
// NEON's wants signed ones, so there another 128 is taken off as a table is loaded.
#pragma once

#include <cstddef>

#include "ops/lut_matmul/cpu/spans.hpp"
#include "target/isa.hpp"
#include "tilery/tensor.hpp"

namespace tilery::ops::lut_matmul {

inline constexpr int64_t kPanelColumns = 16;
inline constexpr int64_t kTileColumns = 64;  // Of the widest register tile.
// A multiple of the heights of both register tiles. A tile may compute one spare row past the last.
inline constexpr int64_t kRowGranule = 12;
inline constexpr int64_t kTableLoadBytes = 16;

struct Codes {
  const uint8_t* lines = nullptr;   // [panel][line][64]. Padding is code 0.
  const uint8_t* tables = nullptr;  // [group along N][group along K][2^bits], then slack.
  int64_t n = 0;
  int64_t k = 0;
  int64_t bits = 0;
  int64_t group_n = 0;
  int64_t group_k = 0;
  int32_t lowest = 0;  // Of all table entries.
  int32_t highest = 0;
  const std::byte* scales = nullptr;  // [panel][group along K][16], or null.
  DType scale_dtype = DType::float32;

  TILERY_INLINE int64_t groups_along_k() const { return ceil_div(k, group_k); }
  TILERY_INLINE int64_t scale_bytes() const { return scale_dtype == DType::float32 ? 4 : 2; }
  TILERY_INLINE int64_t line_depth() const { return 32 / bits; }
  TILERY_INLINE int64_t panel_bytes() const { return ceil_div(k, line_depth()) * kLineBytes; }

  // A column's 4 bytes in its panel's first line.
  TILERY_INLINE int64_t column_offset(int64_t column) const {
    return column / kPanelColumns * panel_bytes() + column % kPanelColumns * 4;
  }

  // A column's table for the first group along K.
  TILERY_INLINE const uint8_t* first_table(int64_t column) const {
    return tables + (column / group_n * groups_along_k() << bits);
  }

  TILERY_INLINE int64_t scale_offset(int64_t column, int64_t group) const {
    const int64_t row = column / kPanelColumns * groups_along_k() + group;
    return (row * kPanelColumns + column % kPanelColumns) * scale_bytes();
  }
};

// Bytes between rows of packed activations: room for int16, and an odd number of lines so that
// the rows of a tile fall in different cache sets.
TILERY_INLINE constexpr int64_t activation_stride(int64_t k) {
  return 2 * round_up(k, kLineBytes) + kLineBytes;
}

// Offsets into a core's scratch, and the blocks that it was sized for.
struct ScratchLayout {
  int64_t row_block = 0;
  int64_t depth_block = 0;  // A multiple of 32.
  int64_t activations = 0;
  int64_t row_terms = 0;
  int64_t decoded = 0;
  int64_t sums = 0;
};

struct Job {
  Codes codes;
  const int8_t* x = nullptr;
  int64_t x_stride = 0;
  const std::byte* quantised = nullptr;  // lut_linear's x, as spans.hpp lays it out.
  void* out = nullptr;
  int64_t out_stride = 0;  // In elements.
  DType out_dtype = DType::int32;
  DType bias_dtype = DType::int32;
  const void* bias = nullptr;  // Each of these three is [N], or null.
  const float* scales = nullptr;
  const int32_t* offsets = nullptr;
  float scale = 1;  // Used if `scales` is null.
  Range rows{};
  Range columns{};  // Begins at a multiple of kTileColumns.
  ScratchLayout layout{};
};

template <Isa>
struct Kernels {
  static void multiply(const Job& job, std::byte* scratch);
};

template <Isa>
struct LinearKernels {
  // Writes that row of `quantised`: from one row of x, or the spare one if `x` is null.
  static void quantise(const Codes& codes, DType dtype, const void* x, int64_t row,
                       std::byte* quantised);
  static void multiply(const Job& job, std::byte* scratch);
};

}  // namespace tilery::ops::lut_matmul
