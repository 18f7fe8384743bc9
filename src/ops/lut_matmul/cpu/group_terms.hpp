// The scale and the minimum of each group, as floats, for one register tile's columns.
#pragma once

#include "ops/lut_matmul/cpu/sources.hpp"
#include "simd/floats.hpp"

namespace tilery::TILERY_ISA {

// weight = scale * (value - centre) - minimum
struct ColumnTerms {
  F32 scales[kVectors];
  F32 minimums[kVectors];
};

// Which planes the terms come from. Loops are compiled for the usual sets, since a short group has
// no time for branches.
enum class Planes : uint8_t { scales, subscales, subscales_and_zeros, nibbles, any };

class GroupTerms {
 public:
  GroupTerms(const Codes& codes, const Spans& spans, int32_t centre)
      : codes_(codes), spans_(spans), centre_(static_cast<float>(centre)) {}

  bool has_minimums() const { return has_minimums_; }
  Planes planes() const { return planes_; }

  // Vector v of the register tile now begins at this column.
  TILERY_INLINE void move_to(int v, int64_t column) {
    first_blocks_[v] = Codes::cell_index(column, 0, blocks_);
    first_groups_[v] = Codes::cell_index(column, 0, groups_);
  }

  // Calls visit(terms) for each of `groups`, in order.
  template <Planes kPlanes, class Visit>
  TILERY_INLINE void for_each_group(Range groups, const Visit& visit) const {
    for (int64_t group = groups.begin; group < groups.end;) {
      const int64_t block = kPlanes == Planes::scales ? group : group >> block_shift_;
      const ColumnTerms of_block = block_terms<kPlanes>(block);
      const int64_t end =
          kPlanes == Planes::scales ? group + 1 : lesser((block + 1) << block_shift_, groups.end);
      do {
        visit(group_terms<kPlanes>(of_block, group));
      } while (++group < end);
    }
  }

  // Calls visit.operator()<planes()>().
  template <class Visit>
  TILERY_INLINE void with_planes(const Visit& visit) const {
    switch (planes_) {
      case Planes::scales: return visit.template operator()<Planes::scales>();
      case Planes::subscales: return visit.template operator()<Planes::subscales>();
      case Planes::subscales_and_zeros:
        return visit.template operator()<Planes::subscales_and_zeros>();
      case Planes::nibbles: return visit.template operator()<Planes::nibbles>();
      case Planes::any: return visit.template operator()<Planes::any>();
    }
  }

  // Writes the terms of each of these spans.
  [[gnu::noinline]] void read(Range spans, ColumnTerms* __restrict to) const {
    const int64_t per_group = spans_.per_group;
    const Range groups{spans_.group_of(spans.begin), spans_.group_of(spans.end - 1) + 1};
    const ColumnTerms* const last = to + spans.size();
    int64_t count = (groups.begin + 1) * per_group - spans.begin;
    with_planes([&]<Planes kPlanes>() TILERY_INLINE_LAMBDA {
      for_each_group<kPlanes>(groups, [&](const ColumnTerms& terms) TILERY_INLINE_LAMBDA {
        do {
          for_each_vector([&](int v) TILERY_INLINE_LAMBDA {
            to->scales[v] = terms.scales[v];
            if (kPlanes > Planes::subscales) to->minimums[v] = terms.minimums[v];
          });
        } while (++to != last && --count > 0);
        count = per_group;
      });
    });
  }

 private:
  template <class Visit>
  TILERY_INLINE static void for_each_vector(const Visit& visit) {
    TILERY_UNROLL
    for (int v = 0; v < kVectors; ++v) visit(v);
  }

  Planes planes_of_codes() const {
    if (!codes_.has_scales) return Planes::any;
    if (codes_.subscales == Subscales::none) return has_minimums_ ? Planes::any : Planes::scales;
    if (codes_.subscales == Subscales::nibbles) return centre_ == 0 ? Planes::nibbles : Planes::any;
    if (!has_minimums_) return Planes::subscales;
    return codes_.has_zeros ? Planes::subscales_and_zeros : Planes::any;
  }

  // The next columns' cells follow these, and are as many.
  template <class T>
  TILERY_INLINE static void prefetch_next(const T* first, int64_t cell, int64_t cells) {
    constexpr int64_t kEach = round_up(kColumns, kPanelColumns);
    prefetch(first + (cells + cell) * kEach, kEach * sizeof(T));
  }

  TILERY_INLINE void load_block(const std::byte* plane, int64_t block, F32 (&to)[kVectors]) const {
    with_float_type(codes_.scale_dtype, [&]<class T>(T) TILERY_INLINE_LAMBDA {
      const T* cells = reinterpret_cast<const T*>(plane);
      for_each_vector([&](int v) TILERY_INLINE_LAMBDA {
        to[v] = load_floats(cells + first_blocks_[v] + block * kPanelColumns);
      });
      prefetch_next(cells + first_blocks_[0], block, blocks_);
    });
  }

  template <Planes kPlanes>
  TILERY_INLINE ColumnTerms block_terms(int64_t block) const {
    ColumnTerms terms;
    for_each_vector([&](int v) TILERY_INLINE_LAMBDA {
      terms.scales[v] = splat<F32>(1.0F);
      terms.minimums[v] = F32{};
    });
    if (kPlanes != Planes::any || codes_.has_scales) load_block(codes_.scales, block, terms.scales);
    if (kPlanes == Planes::any ? codes_.has_minimum() : kPlanes > Planes::subscales)
      load_block(codes_.has_mins ? codes_.mins : codes_.scales, block, terms.minimums);
    return terms;
  }

  // Calls use(v, its columns' bytes for this group).
  template <class Use>
  TILERY_INLINE void for_each_cell(const uint8_t* plane, int64_t group, const Use& use) const {
    for_each_vector([&](int v) TILERY_INLINE_LAMBDA {
      use(v, load<LaneBytes>(plane + first_groups_[v] + group * kPanelColumns));
    });
    prefetch_next(plane + first_groups_[0], group, groups_);
  }

  template <Planes kPlanes>
  TILERY_INLINE ColumnTerms group_terms(const ColumnTerms& of_block, int64_t group) const {
    constexpr bool kAny = kPlanes == Planes::any;
    constexpr bool kWithZeros = kPlanes == Planes::subscales_and_zeros;
    ColumnTerms terms = of_block;
    if (kAny ? codes_.subscales == Subscales::bytes : kPlanes == Planes::subscales || kWithZeros) {
      for_each_cell(codes_.subscale_bytes, group, [&](int v, LaneBytes bytes) TILERY_INLINE_LAMBDA {
        terms.scales[v] *= to_floats(widen_signed(bytes));
      });
    }
    if (kAny ? codes_.subscales == Subscales::nibbles : kPlanes == Planes::nibbles) {
      for_each_cell(codes_.subscale_bytes, group, [&](int v, LaneBytes bytes) TILERY_INLINE_LAMBDA {
        const I32 both = widen_unsigned(bytes);
        terms.scales[v] *= to_floats(both & 15);
        terms.minimums[v] *= to_floats(both >> 4);
      });
    }
    if (kAny ? codes_.has_zeros : kWithZeros) {
      for_each_cell(codes_.zeros, group, [&](int v, LaneBytes bytes) TILERY_INLINE_LAMBDA {
        terms.minimums[v] *= to_floats(widen_unsigned(bytes));
      });
    }
    if ((kAny || kWithZeros) && is_centred_) {
      for_each_vector([&](int v) TILERY_INLINE_LAMBDA {
        terms.minimums[v] = multiply_add(terms.scales[v], splat<F32>(-centre_), terms.minimums[v]);
      });
    }
    return terms;
  }

  const Codes codes_;
  const Spans spans_;
  const float centre_;
  const bool is_centred_ = centre_ != 0;
  const bool has_minimums_ = codes_.has_minimum() || is_centred_;
  const Planes planes_ = planes_of_codes();
  const int64_t groups_ = codes_.groups_along_k();
  const int64_t blocks_ = codes_.blocks_along_k();
  const int block_shift_ = __builtin_ctzll(codes_.block_k() / codes_.group_k);
  int64_t first_blocks_[kVectors] = {};
  int64_t first_groups_[kVectors] = {};
};

}  // namespace tilery::TILERY_ISA
