// The scale and the minimum of each group, as floats, for one register tile's columns.
#pragma once

#include "ops/lut_matmul/cpu/sources.hpp"
#include "simd/floats.hpp"

namespace tilery::TILERY_ISA {

// weight = scale * (value - centre) - minimum. Each call writes kVectors vectors for each span.
class GroupTerms {
 public:
  GroupTerms(const Codes& codes, const Spans& spans, int32_t centre)
      : codes_(codes), spans_(spans), centre_(static_cast<float>(centre)) {}

  bool has_minimums() const { return codes_.has_minimum() || centre_ != 0; }

  // Vector v of the register tile now begins at this column.
  TILERY_INLINE void move_to(int v, int64_t column) {
    first_blocks_[v] = Codes::cell_index(column, 0, blocks_);
    first_groups_[v] = Codes::cell_index(column, 0, groups_);
  }

  [[gnu::noinline]] void read_scales(Range spans, F32* to) const {
    if (!codes_.has_scales) {
      for (int64_t i = 0; i < spans.size() * kVectors; ++i) to[i] = splat<F32>(1.0F);
      return;
    }
    with_float_type(codes_.scale_dtype, [&]<class T>(T) TILERY_INLINE_LAMBDA {
      for_each_span(spans, to, [&](int64_t group, Row& row) TILERY_INLINE_LAMBDA {
        load_scales<T>(group, row);
      });
    });
  }

  [[gnu::noinline]] void read_minimums(Range spans, F32* to) const {
    with_float_type(codes_.scale_dtype, [&]<class T>(T) TILERY_INLINE_LAMBDA {
      for_each_span(spans, to, [&](int64_t group, Row& row) TILERY_INLINE_LAMBDA {
        if (codes_.has_minimum()) load_minimums<T>(group, row);
        if (centre_ == 0) return;
        Row scales;
        for_each_vector([&](int v) TILERY_INLINE_LAMBDA { scales[v] = splat<F32>(1.0F); });
        if (codes_.has_scales) load_scales<T>(group, scales);
        for_each_vector([&](int v) TILERY_INLINE_LAMBDA {
          row[v] = multiply_add(scales[v], splat<F32>(-centre_), row[v]);
        });
      });
    });
  }

 private:
  using Row = F32[kVectors];

  template <class Visit>
  TILERY_INLINE static void for_each_vector(const Visit& visit) {
    TILERY_UNROLL
    for (int v = 0; v < kVectors; ++v) visit(v);
  }

  // fill(group, row) is given zeros.
  template <class Fill>
  TILERY_INLINE void for_each_span(Range spans, F32* __restrict to, const Fill& fill) const {
    int64_t span = spans.begin;
    for (int64_t group = spans_.group_of(span); span < spans.end; ++group) {
      Row row = {};
      fill(group, row);
      for (const int64_t end = lesser((group + 1) * spans_.per_group, spans.end); span < end;
           ++span)
        for_each_vector([&](int v) TILERY_INLINE_LAMBDA { *to++ = row[v]; });
    }
  }

  // The next columns' cells follow these, and are as many.
  template <class T>
  TILERY_INLINE static void prefetch_next(const T* first, int64_t cell, int64_t cells) {
    constexpr int64_t kEach = round_up(kColumns, kPanelColumns);
    prefetch(first + (cells + cell) * kEach, kEach * sizeof(T));
  }

  template <class T>
  TILERY_INLINE void load_block(const std::byte* plane, int64_t group, Row& row) const {
    const T* cells = reinterpret_cast<const T*>(plane);
    const int64_t block = group >> block_shift_;
    for_each_vector([&](int v) TILERY_INLINE_LAMBDA {
      row[v] = load_floats(cells + first_blocks_[v] + block * kPanelColumns);
    });
    if (block << block_shift_ == group) prefetch_next(cells + first_blocks_[0], block, blocks_);
  }

  // Multiplies by the part of each of the group's bytes that pick(signed bytes) gives.
  template <class Pick>
  TILERY_INLINE void times_bytes(const uint8_t* plane, int64_t group, Row& row, Pick pick) const {
    for_each_vector([&](int v) TILERY_INLINE_LAMBDA {
      const uint8_t* cell = plane + first_groups_[v] + group * kPanelColumns;
      row[v] *= to_floats(pick(widen_signed(load<LaneBytes>(cell))));
    });
    prefetch_next(plane + first_groups_[0], group, groups_);
  }

  template <class T>
  TILERY_INLINE void load_scales(int64_t group, Row& row) const {
    load_block<T>(codes_.scales, group, row);
    if (codes_.subscales == Subscales::bytes)
      times_bytes(codes_.subscale_bytes, group, row, [](I32 bytes) { return bytes; });
    if (codes_.subscales == Subscales::nibbles)
      times_bytes(codes_.subscale_bytes, group, row, [](I32 bytes) { return bytes & 15; });
  }

  template <class T>
  TILERY_INLINE void load_minimums(int64_t group, Row& row) const {
    load_block<T>(codes_.has_mins ? codes_.mins : codes_.scales, group, row);
    if (codes_.has_zeros)
      times_bytes(codes_.zeros, group, row, [](I32 bytes) { return bytes & 255; });
    if (codes_.subscales == Subscales::nibbles)
      times_bytes(codes_.subscale_bytes, group, row, [](I32 bytes) { return bytes >> 4 & 15; });
  }

  const Codes codes_;
  const Spans spans_;
  const float centre_;
  const int64_t groups_ = codes_.groups_along_k();
  const int64_t blocks_ = codes_.blocks_along_k();
  const int block_shift_ = __builtin_ctzll(codes_.block_k() / codes_.group_k);
  int64_t first_blocks_[kVectors] = {};
  int64_t first_groups_[kVectors] = {};
};

}  // namespace tilery::TILERY_ISA
