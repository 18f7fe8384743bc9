// Where a request's keys are cut. The cuts count from its first token, and know nothing of how
// many keys or queries it has. So they stay put as it grows, and under any padding.
#pragma once

#include "base/math.hpp"

namespace tilery::ops::attention {

struct KeyChunks {
  int64_t origin = 0;  // Keys before it belong to chunk 0.
  int shift = 0;       // The shortest chunk has 2^shift keys.
  // Far from the origin, chunks double in length after each 2^octave_bits of them. That keeps the
  // states of a long request few.
  int octave_bits = 0;

  TILERY_INLINE constexpr int64_t octave() const { return int64_t{1} << octave_bits; }

  TILERY_INLINE constexpr int64_t chunk_of(int64_t key) const {
    const int64_t units = greater(key - origin, 0) >> shift;
    const int64_t doublings = 63 - __builtin_clzll(units | octave()) - octave_bits;
    return (units >> doublings) + doublings * octave();
  }

  TILERY_INLINE constexpr int64_t first_key_of(int64_t chunk) const {
    const int64_t doublings = greater((chunk >> octave_bits) - 1, 0);
    return chunk == 0 ? 0 : origin + ((chunk - doublings * octave()) << (doublings + shift));
  }

  // `keys` is not empty.
  TILERY_INLINE constexpr Range chunks_of(Range keys) const {
    return {chunk_of(keys.begin), chunk_of(keys.end - 1) + 1};
  }

  TILERY_INLINE constexpr Range keys_of(Range chunks) const {
    return {first_key_of(chunks.begin), first_key_of(chunks.end)};
  }
};

}  // namespace tilery::ops::attention
