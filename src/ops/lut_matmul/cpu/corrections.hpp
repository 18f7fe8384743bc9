// What lut_linear adds in floats after the byte products: the groups' minimums, and x's outliers.
// Each adds to a total in the order of K, so the bits depend neither on slabs nor on other rows.
#pragma once

#include "ops/lut_matmul/cpu/group_terms.hpp"

namespace tilery::TILERY_ISA {

// One register tile's columns, for some rounded rows of x.
struct Corrections {
  const Codes& codes;
  const Spans& spans;
  const GroupTerms& terms;
  const std::byte* rows;
  int64_t count;
  uint32_t* totals;  // Floats, kTileColumns to a row.

  // A product of floats: each span's sum of x, by its minimum. `room` is for a slab's minimums.
  void take_off_minimums(F32* room) const {
    constexpr int kMostRows = 6;
    for (int64_t first = 0; first < spans.count; first += kMostSlabSpans) {
      const Range some{first, lesser(first + kMostSlabSpans, spans.count)};
      terms.read_minimums(some, room);
      for (int64_t row = 0; row < count; row += kMostRows)
        with_count<kMostRows>(count - row, [&]<int kRows>() { take_off<kRows>(row, some, room); });
    }
  }

  template <int kRows>
  void take_off(int64_t row, Range some, const F32* minimums) const {
    const int64_t stride = spans.row_bytes();
    const std::byte* x_sums = rows + row * stride + spans.sums_offset();
    uint32_t* first_total = totals + row * kTileColumns;
    F32 sums[kRows][kVectors];
    for_each_register<kRows, kVectors>([&](int r, int v) TILERY_INLINE_LAMBDA {
      sums[r][v] = -load<F32>(first_total + r * kTileColumns + v * kLanes);
    });
    for (int64_t span = some.begin; span < some.end; ++span, minimums += kVectors) {
      for_each_register<kRows, kVectors>([&](int r, int v) TILERY_INLINE_LAMBDA {
        const auto x_sum = load<float>(x_sums + r * stride + span * sizeof(float));
        sums[r][v] = add_product(sums[r][v], minimums[v], splat<F32>(x_sum));
      });
    }
    for_each_register<kRows, kVectors>([&](int r, int v) TILERY_INLINE_LAMBDA {
      store(first_total + r * kTileColumns + v * kLanes, -sums[r][v]);
    });
  }

  void add_outliers(const ColumnDecoder (&decoders)[kVectors], int32_t centre) const {
    const int64_t stride = spans.row_bytes();
    const std::byte* at = rows + spans.outliers_offset();
    for (int64_t row = 0; row < count; ++row, at += stride) {
      const auto& outliers = *reinterpret_cast<const Outliers*>(at);
      for (int i = 0; i < outliers.count; ++i)
        add_outlier(decoders, centre, outliers.places[i], outliers.values[i], row);
    }
  }

  [[gnu::noinline]] void add_outlier(const ColumnDecoder (&decoders)[kVectors], int32_t centre,
                                     int64_t k, float value, int64_t row) const {
    const int64_t span = spans.first_of_group_at(k);
    F32 scales[kVectors];
    F32 minimums[kVectors] = {};
    terms.read_scales({span, span + 1}, scales);
    if (terms.has_minimums()) terms.read_minimums({span, span + 1}, minimums);
    for (int v = 0; v < kVectors; ++v) {
      decoders[v].decode({round_down(k, kQuadDepth), k + 1}, [&](U8 quad) TILERY_INLINE_LAMBDA {
        const U32 entries =
            bits_as<U32>(quad ^ kSignBias) >> static_cast<uint32_t>(k % kQuadDepth * 8);
        const F32 values = to_floats(bits_as<I32>(entries & 0xff) + (codes.lowest - centre));
        uint32_t* total = totals + row * kTileColumns + v * kLanes;
        const F32 weights = multiply_add(values, scales[v], -minimums[v]);
        store(total, multiply_add(weights, splat<F32>(value), load<F32>(total)));
      });
    }
  }
};

}  // namespace tilery::TILERY_ISA
