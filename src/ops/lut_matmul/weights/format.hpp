// The one description of a weight format. Sizes, offsets and stored arrays follow from its planes.
#pragma once

#include "ops/lut_matmul/terms.hpp"
#include "tilery/tensor.hpp"

namespace tilery::ops::lut_matmul {

// In the order in which they are stored by name.
enum PlaneIndex : uint8_t { kCodes, kTables, kScales, kPlaneCount };
inline constexpr std::array<const char*, kPlaneCount> kPlaneNames{"codes", "tables", "scales"};

// One array of a format: a grid of *cells*, each of which serves a rectangle of weights.
struct Plane {
  PlaneIndex index = kCodes;
  DType dtype = DType::uint8;
  int64_t cell_n = 1;
  int64_t cell_k = 1;
  int64_t cell_entries = 1;  // More than one make a third axis.
  // Packed, it lies in panels, where a column has this many cells side by side. With 0, it lies
  // as it is stored.
  int64_t run_in_panel = 0;

  const char* name() const { return kPlaneNames[index]; }
  Dims stored_shape(int64_t n, int64_t k) const;
  int64_t packed_bytes(int64_t n, int64_t k) const;
};

// weight[n][k] = tables[n / group_n][k / group_k][codes[n][k]] * scales[n][k / group_k]
struct WeightFormat {
  int64_t bits = 0;
  int64_t group_n = 0;
  int64_t group_k = 0;
  bool has_scales = false;
  DType scale_dtype = DType::float32;

  TILERY_INLINE constexpr int64_t scale_bytes() const {
    return !has_scales ? 0 : scale_dtype == DType::float32 ? 4 : 2;
  }

  // Calls visit(plane) for each that the format has.
  template <class Visit>
  void for_each_plane(const Visit& visit) const {
    visit(Plane{.index = kCodes, .cell_k = 8 / bits, .run_in_panel = kQuadDepth});
    visit(Plane{kTables, DType::int8, group_n, group_k, int64_t{1} << bits});
    if (has_scales)
      visit(Plane{.index = kScales, .dtype = scale_dtype, .cell_k = group_k, .run_in_panel = 1});
  }
};

// The widths of code that there are. Whatever is compiled for each goes through with_bits().
constexpr bool is_known_width(int64_t bits) { return bits == 1 || bits == 2 || bits == 4; }

[[noreturn]] void refuse_width(int64_t bits);

template <class Visit>
TILERY_INLINE decltype(auto) with_bits(int64_t bits, const Visit& visit) {
  if (bits == 4) return visit.template operator()<4>();
  if (bits == 2) return visit.template operator()<2>();
  if (bits == 1) return visit.template operator()<1>();
  refuse_width(bits);
}

}  // namespace tilery::ops::lut_matmul
