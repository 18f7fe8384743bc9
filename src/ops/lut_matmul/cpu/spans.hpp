// How the CPU's kernels cut K into spans. See terms.hpp.
#pragma once

#include "ops/lut_matmul/terms.hpp"

namespace tilery::ops::lut_matmul {

// A grain's products, two lanes to a column, fit 16 bits if no weight is further from 0 than this.
inline constexpr int64_t kNarrowWeights = 16;

inline constexpr int64_t kHalfGrain = kGrainDepth / 2;

// Whether each group's codes start with a line, or in the middle of one, and can be decoded with
// shifts that are known when compiling. lut_linear also takes groups of half a grain so.
TILERY_INLINE constexpr bool has_aligned_groups(int64_t k, int64_t group_k, int64_t bits,
                                                bool scaled) {
  return in_whole_grains(group_k, k) || (scaled && group_k == kHalfGrain && bits > 1);
}

// A rounded row of x is its spans' codes, `quads` words for each; then their terms; then its
// Outliers. A code lies in the byte that its k has in a word, and zeros fill the rest.
struct SpanTerms {
  uint32_t first_sum;  // zero_weight() times the sum of the codes.
  float scale;
  float sum;  // Of the codes.
};

// Values so large that their span's scale would erase the rest. Their codes are 0.
struct Outliers {
  static constexpr int kMost = 31;

  int32_t count;
  int32_t places[kMost];  // Along the weights' codes.
  float values[kMost];
};

struct Spans {
  TILERY_INLINE Spans(int64_t total, int64_t group_k, bool scaled, bool narrow) : k(total) {
    // Without scales, a span need not end with its group: the decoder changes tables by itself.
    const bool regular = in_whole_grains(group_k, k);
    const bool one_group = group_k >= k || (!regular && !scaled);
    const bool back_to_back = regular || one_group;
    group = one_group ? round_up(greater(k, 1), kLongestSpan) : group_k;
    depth = lesser(group, narrow ? kGrainDepth : kLongestSpan);
    if (back_to_back) depth = longest_that_divides(group, depth);
    per_group = ceil_div(group, depth);
    count = k / group * per_group + ceil_div(k % group, depth);
    const int64_t most_before_start = group % kQuadDepth == 0 ? 0 : kQuadDepth - 1;
    quads = ceil_div(most_before_start + depth, kQuadDepth);
    all_quads = back_to_back ? round_up(k, kGrainDepth) / kQuadDepth : count * quads;
  }

  // In whole grains, up to `most`.
  TILERY_INLINE static int64_t longest_that_divides(int64_t whole, int64_t most) {
    while (whole % most != 0) most -= kGrainDepth;
    return most;
  }

  // Dividing in 32 bits is several times faster on some CPUs.
  TILERY_INLINE int64_t group_of(int64_t span) const {
    return static_cast<uint32_t>(span) / static_cast<uint32_t>(per_group);
  }

  TILERY_INLINE int64_t first_of_group_at(int64_t depth_index) const {
    return depth_index / group * per_group;
  }

  TILERY_INLINE Range depth_of(int64_t span) const {
    const int64_t index = group_of(span);
    const int64_t begin = index * group + (span - index * per_group) * depth;
    return {begin, lesser(lesser(begin + depth, (index + 1) * group), k)};
  }

  TILERY_INLINE int64_t quads_in(int64_t span) const {
    return lesser(quads, all_quads - span * quads);
  }

  TILERY_INLINE int64_t terms_offset() const { return count * quads * kQuadDepth; }
  TILERY_INLINE int64_t outliers_offset() const {
    return terms_offset() + count * int64_t{sizeof(SpanTerms)};
  }

  // An odd number of lines, so that the rows of a tile fall in different cache sets.
  TILERY_INLINE int64_t row_bytes() const {
    return (ceil_div(outliers_offset() + int64_t{sizeof(Outliers)}, kLineBytes) | 1) * kLineBytes;
  }

  int64_t k;
  int64_t group = 0;  // The k that spans do not straddle.
  int64_t depth = 0;  // The most k in a span.
  int64_t per_group = 0;
  int64_t count = 0;
  int64_t quads = 0;  // That each span has room for.
  int64_t all_quads = 0;
};

}  // namespace tilery::ops::lut_matmul
