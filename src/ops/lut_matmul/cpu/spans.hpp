// How the kernels cut K. A span lies within one group, so it has one table and one scale for each
// column. lut_linear also gives each row of x one scale to a span.
#pragma once

#include "base/math.hpp"

namespace tilery::ops::lut_matmul {

// The k that fill whole lines at every width of code.
inline constexpr int64_t kStride = 32;
inline constexpr int64_t kLongestSpan = 128;

// A stride's products, two lanes to a column, fit 16 bits if no weight is larger than this.
inline constexpr int64_t kNarrowWeights = 16;

TILERY_INLINE bool in_whole_strides(int64_t group_k, int64_t k) {
  return group_k % kStride == 0 || group_k >= k;
}

// A quantised row of x is its spans' codes, `quads` words for each, and then their terms. A code
// lies in the byte that its k has in a word, and zeros fill the rest.
struct SpanTerms {
  uint32_t first_sum;  // zero_weight() times the sum of the codes.
  float scale;
};

struct Spans {
  // Unless `scaled`, groups that are not in whole strides are left to the decoder.
  TILERY_INLINE Spans(int64_t total, int64_t group_k, bool scaled, bool narrow) : k(total) {
    const bool regular = in_whole_strides(group_k, k);
    const bool one_group = group_k >= k || (!regular && !scaled);
    group = one_group ? round_up(greater(k, 1), kLongestSpan) : group_k;
    const bool contiguous = regular || one_group;
    depth = narrow ? kStride : lesser(group, kLongestSpan);
    while (contiguous && group % depth != 0) depth -= kStride;
    per_group = ceil_div(group, depth);
    count = k / group * per_group + ceil_div(k % group, depth);
    quads = ceil_div(depth + (group % 4 == 0 ? 0 : 3), 4);
    all_quads = contiguous ? round_up(k, kStride) / 4 : count * quads;
  }

  // Dividing in 32 bits is several times faster on some CPUs.
  TILERY_INLINE int64_t group_of(int64_t span) const {
    return static_cast<uint32_t>(span) / static_cast<uint32_t>(per_group);
  }

  TILERY_INLINE Range depth_of(int64_t span) const {
    const int64_t index = group_of(span);
    const int64_t begin = index * group + (span - index * per_group) * depth;
    return {begin, lesser(lesser(begin + depth, (index + 1) * group), k)};
  }

  TILERY_INLINE int64_t quads_in(int64_t span) const {
    return lesser(quads, all_quads - span * quads);
  }

  TILERY_INLINE int64_t terms_offset() const { return count * quads * 4; }

  // An odd number of lines, so that the rows of a tile fall in different cache sets.
  TILERY_INLINE int64_t row_bytes() const {
    return (ceil_div(terms_offset() + count * int64_t{sizeof(SpanTerms)}, kLineBytes) | 1) *
           kLineBytes;
  }

  int64_t k;
  int64_t group = 0;
  int64_t depth = 0;  // The most k in a span.
  int64_t per_group = 0;
  int64_t count = 0;
  int64_t quads = 0;
  int64_t all_quads = 0;
};

}  // namespace tilery::ops::lut_matmul
