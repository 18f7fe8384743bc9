// The register tile where kHasBlockDot. One instruction multiplies 2 rows by 2 columns over two
// quads, which is twice the work of a byte dot product.
//
// The sums of rows r and r + 1, for one vector of columns, take two registers either way. As
// blocks, sums[r] has the first two columns of both rows, and sums[r + 1] the last two.
#pragma once

#include "ops/lut_matmul/cpu/sources.hpp"

namespace tilery::TILERY_ISA {

// From rows to blocks, or back.
template <int kRows>
TILERY_INLINE void swap_rows_and_blocks(U32 (&sums)[kRows][kVectors]) {
  for_each_register<kRows / 2, kVectors>([&](int pair, int v) TILERY_INLINE_LAMBDA {
    const auto upper = bits_as<U64>(sums[2 * pair][v]);
    const auto lower = bits_as<U64>(sums[2 * pair + 1][v]);
    sums[2 * pair][v] = bits_as<U32>(zip<0>(upper, lower));
    sums[2 * pair + 1][v] = bits_as<U32>(zip<1>(upper, lower));
  });
}

// Rewrites each two steps of a slab so that a column's 8 weights lie together.
TILERY_INLINE void slab_to_blocks(U8* slab, int64_t quads) {
  for (const U8* end = slab + quads * kVectors; slab != end; slab += 2 * kVectors) {
    TILERY_UNROLL
    for (int v = 0; v < kVectors; ++v) {
      const auto first = bits_as<U32>(slab[v]);
      const auto second = bits_as<U32>(slab[kVectors + v]);
      slab[v] = bits_as<U8>(zip<0>(first, second));
      slab[kVectors + v] = bits_as<U8>(zip<1>(first, second));
    }
  }
}

// Reads such a slab, and prefetches as SlabSource does.
class BlockSource {
 public:
  TILERY_INLINE BlockSource(const U8* slab, const uint8_t* lines, Prefetcher ahead)
      : next_(slab), lines_(lines), ahead_(ahead) {}

  Prefetcher ahead() const { return ahead_; }

  TILERY_INLINE void begin_group(int64_t /*group*/) {}

  // Adds the next `quads`, an even number, and moves `words` past them.
  template <class Vector, int kRows>
  TILERY_INLINE void add_to(Vector (&sums)[kRows][kVectors], int64_t quads, const std::byte*& words,
                            int64_t stride) {
    const U8* end = next_ + quads * kVectors;
    do {
      prefetch(lines_ + ahead_.offset, 1);
      ahead_.offset += 2 * ahead_.step;
      U8 rows[kRows / 2];
      TILERY_UNROLL
      for (int r = 0; r < kRows; r += 2) {
        rows[r / 2] = bits_as<U8>(
            U64{load<uint64_t>(words + r * stride), load<uint64_t>(words + (r + 1) * stride)});
      }
      for_each_register<2, kVectors>([&](int half, int v) TILERY_INLINE_LAMBDA {
        const U8 columns = *next_++;
        TILERY_UNROLL
        for (int r = 0; r < kRows; r += 2) {
          sums[r + half][v] = dot_blocks(sums[r + half][v], rows[r / 2], columns);
        }
      });
      words += 8;
    } while (next_ != end);
  }

 private:
  const U8* next_;
  const uint8_t* lines_;
  Prefetcher ahead_;
};

}  // namespace tilery::TILERY_ISA
