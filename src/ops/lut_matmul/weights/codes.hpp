// Packed weights, as kernels read them. The layout is the same for every instruction set.
//
// A panel's codes are a run of 64-byte lines along K. In a line, each column has 4 bytes; field f
// (of `bits` bits) of its byte j holds the code for k = 4 * f + j, counted from the line's first k.
// So one shift, mask and table look-up turns a line into a quad of weights for each column, which
// is the operand of a byte dot product.
//
// That instruction wants unsigned weights. Tables are therefore stored less their lowest entry,
// and lowest * (sum of a row of x) is added back. Sums wrap on the way; the result fits.
// NEON's wants signed ones, so there another 128 is taken off as a table is loaded.
#pragma once

#include <cstddef>

#include "ops/lut_matmul/weights/format.hpp"

namespace tilery::ops::lut_matmul {

// `lines` points to the column's 4 bytes in its panel's first line.
TILERY_INLINE constexpr uint8_t code_at(const uint8_t* lines, int64_t k, int64_t bits) {
  const int64_t bit = (k >> 2) * bits;
  return lines[(bit >> 3) * kLineBytes + (k & 3)] >> (bit & 7) & ((1 << bits) - 1);
}

struct Codes : WeightFormat {
  int64_t n = 0;
  int64_t k = 0;
  int32_t lowest = 0;  // Of all table entries.
  int32_t highest = 0;
  const uint8_t* lines = nullptr;     // [panel][line][64]. Padding is code 0.
  const uint8_t* tables = nullptr;    // [group along N][group along K][2^bits], then slack.
  const std::byte* scales = nullptr;  // [panel][group along K][16], or null.

  TILERY_INLINE constexpr int64_t groups_along_k() const { return ceil_div(k, group_k); }
  TILERY_INLINE constexpr int64_t line_depth() const { return kGrainDepth / bits; }
  TILERY_INLINE constexpr int64_t panel_bytes() const {
    return ceil_div(k, line_depth()) * kLineBytes;
  }

  // A column's 4 bytes in its panel's first line.
  TILERY_INLINE constexpr int64_t column_offset(int64_t column) const {
    return column / kPanelColumns * panel_bytes() + column % kPanelColumns * kQuadDepth;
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

}  // namespace tilery::ops::lut_matmul
