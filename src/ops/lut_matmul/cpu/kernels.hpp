// The contract between the matmul's planner, driver and CPU kernels. See terms.hpp for the words.
#pragma once

#include <cstddef>

#include "ops/lut_matmul/cpu/spans.hpp"
#include "ops/lut_matmul/weights/codes.hpp"
#include "target/isa.hpp"
#include "tilery/tensor.hpp"

namespace tilery::ops::lut_matmul {

inline constexpr int64_t kTileColumns = 64;  // Of the widest register tile.
// A multiple of the heights of both register tiles. A tile may compute one spare row past the last.
inline constexpr int64_t kRowGranule = 12;
inline constexpr int64_t kTableLoadBytes = 16;
// For lut_linear, which holds their scales and minimums as floats.
inline constexpr int64_t kMostSlabSpans = 32;

// How products are added up: see dot.hpp. From the fastest to the one that takes any table.
enum class Sums : uint8_t { narrow, bytes, halves };

// Where a register tile gets its weights: decoded in registers, or from a slab in L1.
enum class Feed : uint8_t { direct, slabs };

struct RegisterTile {
  int rows;
  int columns;
};

constexpr RegisterTile register_tile(Isa isa, Feed feed) {
  const int columns = registers_of(isa) / 8 * vector_bytes_of(isa) / 4;
  // Tables and codes take the rest of the registers; and on plain NEON, so do the products on their
  // way to the sums.
  return {feed == Feed::direct || isa == Isa::neon ? 4 : 6, columns};
}

// Whether each run of this many columns has one table.
TILERY_INLINE constexpr bool shares_tables(int64_t columns, int64_t n, int64_t group_n) {
  return group_n % columns == 0 || group_n >= n;
}

// Bytes between rows of packed activations: an odd number of lines, so that the rows of a tile fall
// in different cache sets.
TILERY_INLINE constexpr int64_t activation_stride(int64_t k, int64_t element_bytes) {
  return (element_bytes * ceil_div(k, kLineBytes) | 1) * kLineBytes;
}

// Offsets into a core's scratch, and the blocks that it was sized for.
struct ScratchLayout {
  int64_t row_block = 0;
  int64_t depth_block = 0;  // Of a slab: whole grains.
  int64_t activations = 0;
  int64_t row_terms = 0;
  int64_t decoded = 0;
  int64_t scales = 0;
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

using Multiply = void (*)(const Job& job, std::byte* scratch);

// By Sums, then Feed. A build leaves null those that it has no use for.
struct MatmulEntries {
  Multiply multiply[3][2];
};

struct LinearEntries {
  // Writes that row of `quantised`: from one row of x, or the spare one if `x` is null.
  void (*quantise)(const Codes& codes, Sums sums, DType dtype, const void* x, int64_t row,
                   std::byte* quantised);
  Multiply multiply[2][2];
};

}  // namespace tilery::ops::lut_matmul
