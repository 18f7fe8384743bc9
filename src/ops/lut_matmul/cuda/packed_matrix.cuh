// A matrix of format 2 in a GPU's memory: where its parts lie, and what its cells mean.
#pragma once

#include <bit>

#include "gpu/numbers.cuh"
#include "ops/lut_matmul/cuda/entries.hpp"
#include "ops/lut_matmul/cuda/packed_form.hpp"

namespace tilery::ops::lut_matmul::cuda {

using namespace gpu;

// One of the planes that are [panel][cell][16 columns].
struct Cells {
  int64_t first = 0;
  int64_t panel_bytes = 0;
  int cell_bytes = 0;   // 0 if there is no such plane.
  int group_shift = 0;  // From a group to its cell.

  constexpr explicit operator bool() const { return cell_bytes != 0; }
  constexpr int64_t offset(int64_t panel, int group) const {
    return first + panel * panel_bytes + int64_t{group >> group_shift} * cell_bytes;
  }
};

// Offsets count from `bytes`.
struct PackedMatrix {
  explicit PackedMatrix(const detail::PackedCodes& packed)
      : PackedMatrix(packed.codes, packed.records.get(), PlaneOffsets(packed.codes)) {}

  // cells_of(plane) points to a panel's cell of that plane. `column` counts within the panel.
  template <class CellsOf>
  TILERY_DEVICE GroupTerms terms(const CellsOf& cells_of, int column) const {
    const auto number = [&](CellPlane plane) {
      return load_float(scale_dtype, cells_of(plane), column);
    };
    const auto byte = [&](CellPlane plane) {
      return cells[plane] ? static_cast<int>(cells_of(plane)[column]) : 1;
    };
    const int stored = byte(kSubscaleCells);
    const int subscale = has_nibbles ? stored & 15 : (stored ^ 128) - 128;
    const int zero = has_nibbles ? stored >> 4 : byte(kZeroCells);
    return {number(kScaleCells) * static_cast<float>(subscale),
            cells[kMinCells] ? number(kMinCells) * static_cast<float>(zero) : 0};
  }

  // A column's table for the first group along K.
  TILERY_DEVICE int64_t first_table(int64_t column) const {
    return tables + (int64_t{group_n.quotient(static_cast<int>(column))} * groups << form.bits);
  }

  TILERY_DEVICE float weight_for(const Outlier& outlier, int64_t column) const {
    const int64_t panel = column / kPanel;
    const auto within = static_cast<int>(column % kPanel);
    const int group = group_k.quotient(outlier.k);
    const auto* all = reinterpret_cast<const uint8_t*>(bytes);
    int entry = code_at(all + lines + panel * panel_bytes + within * 4, outlier.k, form.bits);
    if (form.tables > 0) entry = all[first_table(column) + (int64_t{group} << form.bits) + entry];
    const GroupTerms own =
        terms([&](CellPlane plane) { return bytes + cells[plane].offset(panel, group); }, within);
    return own.scale * static_cast<float>(entry + lowest) - own.minimum;
  }

  PackedForm form;
  const std::byte* bytes;
  const int32_t* order = nullptr;
  int64_t lines;
  int64_t panel_bytes;  // Of lines.
  int64_t tables;
  Cells cells[kCellPlanes];
  int64_t n;
  int groups;  // Along K.
  Divisor group_n;
  Divisor group_k;
  Divisor spans_of_group;
  int32_t lowest;
  DType scale_dtype;
  bool has_nibbles;

 private:
  PackedMatrix(const Codes& codes, const std::byte* copy, const PlaneOffsets& offsets)
      : form(codes, codes.n, codes.k),
        bytes(copy),
        lines(offsets.of_plane[kCodes]),
        panel_bytes(codes.panel_bytes()),
        tables(offsets.of_plane[kTables]),
        n(codes.n),
        groups(static_cast<int>(codes.groups_along_k())),
        group_n(codes.group_n),
        group_k(form.group_k),
        spans_of_group(form.group_depth * form.spans / kSlabDepth),
        lowest(codes.lowest),
        scale_dtype(codes.scale_dtype),
        has_nibbles(codes.subscales == Subscales::nibbles) {
    const auto by_block = [&](PlaneIndex index) {
      const int64_t cell_bytes = kPanel * codes.scale_bytes();
      const auto groups_in_block = static_cast<uint64_t>(codes.block_k() / codes.group_k);
      return Cells{offsets.of_plane[index], codes.blocks_along_k() * cell_bytes,
                   static_cast<int>(cell_bytes), std::countr_zero(groups_in_block)};
    };
    const auto by_group = [&](PlaneIndex index) {
      return Cells{offsets.of_plane[index], int64_t{groups} * kPanel, kPanel};
    };
    cells[kScaleCells] = by_block(kScales);
    if (codes.has_minimum())
      cells[kMinCells] = codes.has_mins ? by_block(kMins) : cells[kScaleCells];
    if (codes.subscales != Subscales::none) cells[kSubscaleCells] = by_group(kSubscales);
    if (codes.has_zeros) cells[kZeroCells] = by_group(kZeros);
    if (codes.has_order) order = reinterpret_cast<const int32_t*>(copy + offsets.of_plane[kOrder]);
  }
};

}  // namespace tilery::ops::lut_matmul::cuda
