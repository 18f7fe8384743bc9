// The one description of a weight format. Sizes, offsets and stored arrays follow from its planes.
#pragma once

#include "base/function_ref.hpp"
#include "ops/lut_matmul/terms.hpp"
#include "tilery/tensor.hpp"

namespace tilery::ops::lut_matmul {

// In the order in which they are stored by name.
enum PlaneIndex : uint8_t { kCodes, kTables, kScales, kSubscales, kMins, kZeros, kOrder };
inline constexpr std::array kPlaneNames{"codes", "tables", "scales", "subscales",
                                        "mins",  "zeros",  "order"};
inline constexpr int kPlaneCount = kPlaneNames.size();

// Where groups have subscales, a scale serves this many k.
inline constexpr int64_t kBlockDepth = 256;

// The widths of code that there are, and those of them that lut_pack and lut_matmul take.
// Whatever is compiled for each goes through with_bits() or with_plain_bits().
constexpr bool is_known_width(int64_t bits) { return bits >= 1 && bits <= 8 && bits != 7; }
TILERY_INLINE constexpr bool is_plain_width(int64_t bits) {
  return bits == 1 || bits == 2 || bits == 4;
}

// Wider codes are evenly spaced. Their one table has one entry, which is the value of code 0.
inline constexpr int64_t kWidestLookUp = 4;

// One array of a format. A *cell* is an entry that serves one group or block of one column.
struct Plane {
  PlaneIndex index = kCodes;
  DType dtype = DType::uint8;
  Dims shape;  // As it is stored, for one matrix.
  int64_t packed_bytes = 0;

  // Packed, these are [panel][cell][16 columns]. The tables and the order stay as they are stored.
  bool has_cells() const { return index >= kScales && index <= kZeros; }
  const char* name() const { return kPlaneNames[index]; }
};

// With `nibbles`, a byte has the group's subscale in its low half, and its zero in the high one.
enum class Subscales : uint8_t { none, bytes, nibbles };

// For the weight at [n][k], in group g = k / group_k and block b = k / block_k():
//
//   weight = scales[n][b] * subscales[n][g] * value - mins[n][b] * zeros[n][g]
//   value  = tables[n / group_n][g][codes[n][k]]
//
// A factor that is left out is 1. But with zeros and no mins, the scales stand in for the mins; and
// with neither, nothing is taken off. With an order, that weight belongs at [n][order[k]].
struct WeightFormat {
  int64_t bits = 0;
  int64_t group_n = 0;
  int64_t group_k = 0;
  bool has_scales = false;
  DType scale_dtype = DType::float32;  // Of the mins too.
  Subscales subscales = Subscales::none;
  bool has_mins = false;
  bool has_zeros = false;
  bool has_order = false;

  TILERY_INLINE constexpr int64_t scale_bytes() const {
    return !has_scales ? 0 : scale_dtype == DType::float32 ? 4 : 2;
  }
  TILERY_INLINE constexpr int64_t block_k() const {
    return subscales == Subscales::none ? group_k : kBlockDepth;
  }
  TILERY_INLINE constexpr bool is_even() const { return bits > kWidestLookUp; }
  TILERY_INLINE constexpr int64_t table_entries() const { return is_even() ? 1 : 1 << bits; }
  TILERY_INLINE constexpr bool has_minimum() const {
    return has_mins || has_zeros || subscales == Subscales::nibbles;
  }

  // Whether it has no more than format 1 has.
  TILERY_INLINE constexpr bool is_plain() const {
    return is_plain_width(bits) && subscales == Subscales::none && !has_minimum() && !has_order;
  }

  bool operator==(const WeightFormat&) const = default;

  // Calls visit(plane) for each that an [n, k] matrix has.
  void for_each_plane(int64_t n, int64_t k, FunctionRef<void(const Plane&)> visit) const;
};

[[noreturn]] void refuse_width(int64_t bits);

template <class Visit>
TILERY_INLINE decltype(auto) with_plain_bits(int64_t bits, const Visit& visit) {
  if (bits == 4) return visit.template operator()<4>();
  if (bits == 2) return visit.template operator()<2>();
  if (bits == 1) return visit.template operator()<1>();
  refuse_width(bits);
}

template <class Visit>
TILERY_INLINE decltype(auto) with_bits(int64_t bits, const Visit& visit) {
  if (bits == 8) return visit.template operator()<8>();
  if (bits == 6) return visit.template operator()<6>();
  if (bits == 5) return visit.template operator()<5>();
  if (bits == 3) return visit.template operator()<3>();
  return with_plain_bits(bits, visit);
}

// The lines that a panel's codes take. Those of the other widths are padded to whole grains.
TILERY_INLINE constexpr int64_t lines_for(int64_t k, int64_t bits) {
  return is_plain_width(bits) ? ceil_div(k * bits, kGrainDepth) : ceil_div(k, kGrainDepth) * bits;
}

}  // namespace tilery::ops::lut_matmul
