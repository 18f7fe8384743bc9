// From packed codes to the weights that the byte products take, for one vector of columns.
#pragma once

#include "ops/lut_matmul/cpu/kernels.hpp"
#include "simd/vector.hpp"

namespace tilery::TILERY_ISA {

using namespace ops::lut_matmul;

// Far enough ahead in a panel to cover the latency of memory.
inline constexpr int64_t kPrefetchBytes = 2048;

// What is taken off the stored entries, which are unsigned, for products that want signed ones.
inline constexpr uint8_t kSignBias = kIsNeon ? 128 : 0;

// The table entry that decodes to 0.
TILERY_INLINE int32_t zero_weight(const Codes& codes) { return codes.lowest + kSignBias; }

// What lut_linear takes off every value, so that narrow sums fit. The minimum makes up for it.
TILERY_INLINE int32_t centre_of(const Codes& codes, bool narrow) {
  const int64_t reach = codes.group_k == kHalfGrain ? 2 * kNarrowWeights : kNarrowWeights;
  const bool fits = !narrow || greater(-codes.lowest, codes.highest) <= reach;
  return fits ? 0 : (codes.lowest + codes.highest) >> 1;
}

// The field that begins at bit `shift` of each byte.
TILERY_INLINE U8 field_of(U8 line, int64_t shift, int64_t bits) {
  const auto shifted = bits_as<U32>(line) >> static_cast<uint32_t>(shift);
  return bits_as<U8>(shifted) & static_cast<uint8_t>((1 << bits) - 1);
}

// The codes that begin at this bit of each byte's stream, counted from `lines`.
TILERY_INLINE U8 codes_at(const uint8_t* lines, int64_t bit, int64_t bits) {
  const uint8_t* line = lines + (bit >> 3) * kLineBytes;
  const int64_t here = lesser(bits, 8 - (bit & 7));
  const U8 low = field_of(load<U8>(line), bit & 7, here);
  if (here == bits) return low;
  const auto high = bits_as<U8>(load<U32>(line + kLineBytes) << static_cast<uint32_t>(here));
  return low | (high & static_cast<uint8_t>((1 << bits) - (1 << here)));
}

// field_of() for 4 bits. NEON shifts bytes, so its upper nibbles need no mask.
TILERY_INLINE U8 nibbles_of(U8 line, int shift) {
  return kIsNeon && shift == 4 ? line >> 4 : field_of(line, shift, 4);
}

// Decodes for groups of any shape. A look-up uses one table for every 16 bytes, that is for 4
// columns. If those may differ, it takes 4 look-ups, each right for one column in 4.
class ColumnDecoder {
 public:
  // In place: with a short K, copying a new decoder would take a tenth of a single row's time.
  TILERY_INLINE void move_to(const Codes& codes, int64_t first_column) {
    codes_ = &codes;
    lines_ = codes.lines + codes.column_offset(first_column);
    tables_[0] = codes.tables;
    one_table_ = true;
    if (codes.group_n >= codes.n) return;
    tables_[0] = codes.first_table(first_column);
    one_table_ = tables_[0] == codes.first_table(lesser(first_column + kLanes, codes.n) - 1);
    for (int lane = 1; !one_table_ && lane < kLanes; ++lane)
      tables_[lane] = codes.first_table(lesser(first_column + lane, codes.n - 1));
  }

  const uint8_t* lines() const { return lines_; }
  const uint8_t* first_table() const { return tables_[0]; }

  // Calls emit(weights) for each quad, in order. depth.begin is a multiple of 4.
  template <class Emit>
  TILERY_INLINE void decode(Range depth, const Emit& emit) const {
    if (one_table_) return decode_with<1>(depth, emit);
    decode_with<4>(depth, emit);
  }

 private:
  template <int kTables>
  TILERY_INLINE void load_tables(U8 (&tables)[kTables], int64_t group) const {
    const int64_t offset = group << codes_->bits;
    if constexpr (kTables == 1) {
      tables[0] = load_table(tables_[0] + offset);
    } else {
      for (int lane = 0; lane < kLanes; ++lane) {
        std::memcpy(reinterpret_cast<uint8_t*>(&tables[lane % 4]) + lane / 4 * kTableLoadBytes,
                    tables_[lane] + offset, kTableLoadBytes);
      }
    }
  }

  template <int kTables, class Emit>
  TILERY_INLINE void decode_with(Range depth, const Emit& emit) const {
    const int64_t bits = codes_->bits;
    const int64_t group_k = codes_->group_k;
    const bool is_even = codes_->is_even();
    const uint8_t* lines = lines_;
    U32 weights{};
    int64_t k = depth.begin;
    for (int64_t group = k / group_k; k < depth.end; ++group) {
      U8 tables[kTables] = {};
      if (!is_even) load_tables(tables, group);
      const int64_t end = lesser((group + 1) * group_k, depth.end);
      while (k < end) {
        const U8 indices = codes_at(lines, (k >> 2) * bits, bits);
        U32 found = bits_as<U32>(is_even ? indices : look_up(tables[0], indices));
        TILERY_UNROLL
        for (int i = 1; i < kTables; ++i) {
          found = (lane_numbers() & 3) == i ? bits_as<U32>(look_up(tables[i], indices)) : found;
        }
        // A group that begins among these 4 leaves the earlier ones as the last group made them.
        if ((k & 3) != 0) found ^= (found ^ weights) & ((1U << (k & 3) * 8) - 1);
        weights = found;
        k = lesser((k | 3) + 1, end);
        if ((k & 3) == 0 || k == depth.end) emit(bits_as<U8>(weights) ^ kSignBias);
      }
    }
  }

  const Codes* codes_ = nullptr;
  const uint8_t* lines_ = nullptr;
  const uint8_t* tables_[kLanes] = {};
  bool one_table_ = true;
};

}  // namespace tilery::TILERY_ISA
