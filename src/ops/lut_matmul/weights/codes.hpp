// Packed weights, as kernels read them. The layout is the same for every instruction set.
//
// A panel's codes are a run of 64-byte lines along K. In a line, each column has 4 bytes. Its byte
// j of each line in turn makes one stream of bits, whose field f holds the code for k = 4 * f + j.
// So one shift, mask and table look-up turns a line into a quad of weights for each column, which
// is the operand of a byte dot product. At 3, 5 and 6 bits, some fields go on in the next line.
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
  const uint8_t* byte = lines + (bit >> 3) * kLineBytes + (k & 3);
  const int next = (bit & 7) + bits > 8 ? byte[kLineBytes] : 0;
  return (*byte | next << 8) >> (bit & 7) & ((1 << bits) - 1);
}

// One matrix. A plane that the format lacks is null.
struct Codes : WeightFormat {
  int64_t n = 0;
  int64_t k = 0;
  int32_t lowest = 0;  // Of all table entries, and so of the values that codes stand for.
  int32_t highest = 0;
  const uint8_t* lines = nullptr;     // [panel][line][64]. Padding is code 0.
  const uint8_t* tables = nullptr;    // [group along N][group along K][2^bits], then slack.
  const std::byte* scales = nullptr;  // These two are [panel][block along K][16].
  const std::byte* mins = nullptr;
  const uint8_t* subscale_bytes = nullptr;  // These two are [panel][group along K][16].
  const uint8_t* zeros = nullptr;
  const int32_t* order = nullptr;

  TILERY_INLINE constexpr int64_t groups_along_k() const { return ceil_div(k, group_k); }
  TILERY_INLINE constexpr int64_t blocks_along_k() const { return ceil_div(k, block_k()); }
  TILERY_INLINE constexpr int64_t panel_bytes() const { return lines_for(k, bits) * kLineBytes; }

  // A column's 4 bytes in its panel's first line.
  TILERY_INLINE constexpr int64_t column_offset(int64_t column) const {
    return column / kPanelColumns * panel_bytes() + column % kPanelColumns * kQuadDepth;
  }

  // A column's table for the first group along K. Not for even codes, which are their own entry.
  TILERY_INLINE const uint8_t* first_table(int64_t column) const {
    return tables + (column / group_n * groups_along_k() << bits);
  }

  // In bytes, into the scales or the mins.
  TILERY_INLINE constexpr int64_t scale_offset(int64_t column, int64_t block) const {
    return cell_index(column, block, blocks_along_k()) * scale_bytes();
  }

  // Into the subscales or the zeros.
  TILERY_INLINE constexpr int64_t subscale_offset(int64_t column, int64_t group) const {
    return cell_index(column, group, groups_along_k());
  }

  TILERY_INLINE static constexpr int64_t cell_index(int64_t column, int64_t cell, int64_t cells) {
    return (column / kPanelColumns * cells + cell) * kPanelColumns + column % kPanelColumns;
  }

  // The k of x that a code meets. Borrowed bytes may hold any order, so it is kept within x.
  TILERY_INLINE constexpr int64_t place_of(int64_t code) const {
    return order == nullptr ? code : clamp(order[code], 0, k - 1);
  }

  // The same matrix, in a copy of its bytes that lies this much further on.
  Codes moved_by(int64_t bytes) const;
};

}  // namespace tilery::ops::lut_matmul
