// The matmul's words, which mean the same on a CPU and on a GPU.
//
// column   One row of the [N, K] weights, which gives one column of the result.
// panel    16 neighbouring columns. Their codes are packed together.
// depth    A length along K.
// quad     4 neighbouring k. A column's weights for them fill one lane of a byte dot product.
// grain    32 neighbouring k. They fill whole lines at every width of code, and one int8 mma.
// block    The k that one of a column's scales serves: a group, or several that have subscales.
// span     Some k within one group. It has one table, one scale and one minimum for each column.
//          lut_linear also rounds each row of x with one scale to a span.
// slab     Some neighbouring spans, whose weights are brought near together: decoded into L1, or
//          copied into a GPU's shared memory.
//
// As in every operator, a *step* is what one turn of a loop takes, a *stride* is the distance in
// memory between two neighbours, and *shared* is a GPU's shared memory.
#pragma once

#include "base/math.hpp"

namespace tilery::ops::lut_matmul {

inline constexpr int64_t kPanelColumns = 16;
inline constexpr int64_t kQuadDepth = 4;
inline constexpr int64_t kGrainDepth = 32;
inline constexpr int64_t kLongestSpan = 128;

TILERY_INLINE constexpr bool in_whole_grains(int64_t group_k, int64_t k) {
  return group_k % kGrainDepth == 0 || group_k >= k;
}

}  // namespace tilery::ops::lut_matmul
