// What becomes of a span's exact sums: the Multiplier's second template argument.
#pragma once

#include "ops/lut_matmul/cpu/output.hpp"
#include "ops/lut_matmul/cpu/sources.hpp"

namespace tilery::TILERY_ISA {

// lut_matmul: totals are int32, and the sums are simply added to them.
class Exact {
 public:
  static constexpr bool kScaled = false;

  explicit Exact(const Codes& /*codes*/) {}

  TILERY_INLINE void move_to(int /*v*/, int64_t /*column*/) {}

  TILERY_INLINE static U32 first_sums(const SpanTerms* /*terms*/) { return U32{}; }

  // sum(r, v) gives one register of the tile, and terms_of(r) the span's terms for that row.
  template <int kRows, class Sum, class TermsOf>
  TILERY_INLINE void add_span(uint32_t* first_total, const Sum& sum, const TermsOf& /*terms_of*/,
                              int64_t /*group*/) const {
    uint32_t* totals = untracked(first_total);
    for_each_register<kRows, kVectors>([&](int r, int v) TILERY_INLINE_LAMBDA {
      uint32_t* at = totals + r * kTileColumns + v * kLanes;
      store(at, load<U32>(at) + sum(r, v));
    });
  }
};

// lut_linear: totals are float32. A sum is multiplied by its column's scale, and then its row's.
class Scaled {
 public:
  static constexpr bool kScaled = true;

  explicit Scaled(const Codes& codes) : codes_(codes) {}

  // Vector v of the register tile now begins at this column.
  TILERY_INLINE void move_to(int v, int64_t column) {
    if (codes_.scales != nullptr) scales_[v] = codes_.scales + codes_.scale_offset(column, 0);
  }

  TILERY_INLINE static U32 first_sums(const SpanTerms* terms) {
    return splat<U32>(terms->first_sum);
  }

  template <int kRows, class Sum, class TermsOf>
  TILERY_INLINE void add_span(uint32_t* first_total, const Sum& sum, const TermsOf& terms_of,
                              int64_t group) const {
    F32 scales[kVectors];
    load_scales(group, scales);
    uint32_t* totals = untracked(first_total);
    TILERY_UNROLL
    for (int r = 0; r < kRows; ++r) {
      F32 row_scale = splat<F32>(terms_of(r)->scale);
      keep_in_register(row_scale);
      TILERY_UNROLL
      for (int v = 0; v < kVectors; ++v) {
        uint32_t* at = totals + r * kTileColumns + v * kLanes;
        const F32 scaled = to_floats(bits_as<I32>(sum(r, v))) * scales[v];
        store(at, multiply_add(scaled, row_scale, load<F32>(at)));
      }
    }
  }

 private:
  TILERY_INLINE void load_scales(int64_t group, F32 (&scales)[kVectors]) const {
    if (codes_.scales == nullptr) {
      TILERY_UNROLL
      for (F32& scale : scales) scale = splat<F32>(1.0F);
      return;
    }
    with_float_type(codes_.scale_dtype, [&]<class T>(T) TILERY_INLINE_LAMBDA {
      TILERY_UNROLL
      for (int v = 0; v < kVectors; ++v) {
        scales[v] = load_floats(reinterpret_cast<const T*>(scales_[v]) + group * kPanelColumns);
      }
      // The next columns' scales follow these, and are as many.
      constexpr int64_t kPanels = ceil_div(kColumns, kPanelColumns);
      prefetch(reinterpret_cast<const T*>(scales_[0]) + (groups_ + group) * kPanels * kPanelColumns,
               kPanels * kPanelColumns * sizeof(T));
    });
  }

  const Codes codes_;
  const int64_t groups_ = codes_.groups_along_k();
  const std::byte* scales_[kVectors] = {};
};

}  // namespace tilery::TILERY_ISA
