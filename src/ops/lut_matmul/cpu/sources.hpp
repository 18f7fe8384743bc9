// Where a register tile gets its weights: straight from the codes, or from a decoded slab.
// A source calls use(weights) for each step of the next `quads` quads.
#pragma once

#include <numeric>

#include "ops/lut_matmul/cpu/decode.hpp"

namespace tilery::TILERY_ISA {

inline constexpr int64_t kColumns = register_tile(kIsa, Feed::slabs).columns;
inline constexpr int kVectors = kColumns / kLanes;

// Runs through the codes ahead of the arithmetic, and on into those of the next columns.
struct Prefetcher {
  int64_t offset = 0;
  int64_t step = 0;  // Less than a line, if several tiles share the job.
};

// For aligned groups that hold whole vectors of columns; or whole register tiles, if kTables is 1.
// If it is 0, each code is its own entry.
//
// At 1, 2 and 4 bits, a look-up takes a nibble, which holds 4, 2 or 1 codes. With a table spread
// out for each of them, only the nibbles need shifting and masking.
template <class Dot, int kBits, int kTables, bool kPrefetch>
class CodeSource {
 public:
  TILERY_INLINE CodeSource(const ColumnDecoder (&decoders)[kVectors], int64_t first_k,
                           int64_t panel_bytes, Prefetcher ahead)
      : decoders_(decoders),
        offset_(first_k * kBits * 2),
        panel_bytes_(panel_bytes),
        ahead_(ahead) {
    TILERY_UNROLL
    for (int v = 0; v < kVectors; ++v) lines_[v] = decoders[v].lines();
  }

  Prefetcher ahead() const { return ahead_; }

  TILERY_INLINE void begin_group(int64_t group) {
    if constexpr (kLooksUp) {
      const U8 nibbles = byte_numbers() & 15;
      for_each_register<kTables, kFields>([&](int t, int field) TILERY_INLINE_LAMBDA {
        const U8 table = load_table(decoders_[t].first_table() + (group << kBits)) ^ kSignBias;
        tables_[t][field] =
            kFields == 1 ? table : look_up(table, field_of(nibbles, field * kBits, kBits));
      });
    }
  }

  template <class Use>
  TILERY_INLINE void feed(int64_t quads, const Use& use) {
    for (const int64_t end = offset_ + quads * kBits * 8; offset_ < end;) feed_step(use);
  }

  // The same, unrolled.
  template <int kQuads, class Use>
  TILERY_INLINE void feed_exactly(const Use& use) {
    if constexpr (kQuads * kBits % 8 == 0 && !kByNibbles) return feed_fields<0, kQuads>(use);
    TILERY_UNROLL
    for (int quad = 0; quad < kQuads; quad += kStepQuads) feed_step(use);
  }

 private:
  static constexpr bool kLooksUp = kTables > 0 && kBits <= kWidestLookUp;
  static constexpr bool kByNibbles = kLooksUp && is_plain_width(kBits);
  // The fewest quads that fill whole lines; or half of them, for a group that ends within a line.
  static constexpr int kStepQuads = kBits == 3 || kBits == 5 ? 4 : 8 / std::gcd(8, kBits);
  static constexpr int kFields = is_plain_width(kBits) ? 4 / kBits : 1;
  static constexpr int kHeldTables = kLooksUp ? kTables : 1;
  static constexpr int kPanels = ceil_div(kColumns, kPanelColumns);

  template <class Use>
  TILERY_INLINE void feed_step(const Use& use) {
    if constexpr (kByNibbles) {
      feed_nibbles(use);
    } else if (kStepQuads * kBits % 8 == 0 || offset_ % kLineBytes == 0) {
      feed_fields<0, kStepQuads>(use);
    } else {
      feed_fields<4, kStepQuads>(use);
    }
  }

  // One line.
  template <class Use>
  TILERY_INLINE void feed_nibbles(const Use& use) {
    if constexpr (kPrefetch) prefetch_lines();
    TILERY_UNROLL
    for (int shift = 0; shift < 8; shift += 4) {
      U8 nibbles[kVectors];
      TILERY_UNROLL
      for (int v = 0; v < kVectors; ++v)
        nibbles[v] = nibbles_of(load<U8>(lines_[v] + offset_), shift);
      for_each_register<kFields, Dot::kSteps>([&](int field, int step) TILERY_INLINE_LAMBDA {
        U8 weights[kVectors];
        TILERY_UNROLL
        for (int v = 0; v < kVectors; ++v) {
          weights[v] = Dot::weights_for(step, look_up(tables_[v % kTables][field], nibbles[v]));
        }
        use(weights);
      });
    }
    offset_ += kLineBytes;
  }

  // Some quads, from this bit of a line on.
  template <int kFirstBit, int kQuads, class Use>
  TILERY_INLINE void feed_fields(const Use& use) {
    static_assert(Dot::kSteps == 1);
    TILERY_UNROLL
    for (int bit = kFirstBit; bit < kFirstBit + kQuads * kBits; bit += kBits) {
      if (kPrefetch && bit % 8 + kBits >= 8) prefetch_lines();
      U8 weights[kVectors];
      TILERY_UNROLL
      for (int v = 0; v < kVectors; ++v) {
        const U8 codes = codes_at(lines_[v] + offset_ - kFirstBit * 8, bit, kBits);
        weights[v] = Dot::weights_for(
            0, kLooksUp ? look_up(tables_[v % kHeldTables][0], codes) : codes ^ kSignBias);
      }
      use(weights);
    }
    offset_ += kQuads * kBits * 8;
  }

  TILERY_INLINE void prefetch_lines() {
    const int64_t at =
        ahead_.offset + (ahead_.offset < panel_bytes_ ? 0 : (kPanels - 1) * panel_bytes_);
    TILERY_UNROLL
    for (int panel = 0; panel < kPanels; ++panel) prefetch(lines_[panel] + at, 1);
    ahead_.offset += ahead_.step;
  }

  const ColumnDecoder (&decoders_)[kVectors];
  const uint8_t* lines_[kVectors];
  U8 tables_[kHeldTables][kFields] = {};
  int64_t offset_;  // Into a panel: 8 bytes for each bit of the stream.
  int64_t panel_bytes_;
  Prefetcher ahead_;
};

// The slab is [step][vector]. The next columns' codes are prefetched as one stream.
template <class Dot>
class SlabSource {
 public:
  TILERY_INLINE SlabSource(const U8* slab, const uint8_t* lines, Prefetcher ahead)
      : next_(slab), lines_(lines), ahead_(ahead) {}

  Prefetcher ahead() const { return ahead_; }

  TILERY_INLINE void begin_group(int64_t /*group*/) {}

  template <class Use>
  TILERY_INLINE void feed(int64_t quads, const Use& use) {
    // Narrow spans are whole or half grains.
    constexpr int kQuads = Dot::kNarrow ? kHalfGrain / kQuadDepth : 1;
    const U8* end = next_ + quads * Dot::kSteps * kVectors;
    do {
      prefetch(lines_ + ahead_.offset, 1);
      if constexpr (kQuads > 1) prefetch(lines_ + ahead_.offset + kQuads / 2 * ahead_.step, 1);
      ahead_.offset += kQuads * ahead_.step;
      TILERY_UNROLL
      for (int step = 0; step < kQuads * Dot::kSteps; ++step, next_ += kVectors) {
        U8 weights[kVectors];
        TILERY_UNROLL
        for (int v = 0; v < kVectors; ++v) {
          weights[v] = next_[v];
          if constexpr (Dot::kSteps == 1 && !kIsNeon && !kAddsBytesInPlace)
            keep_in_register(weights[v]);
        }
        use(weights);
      }
    } while (next_ != end);
  }

 private:
  const U8* next_;
  const uint8_t* lines_;
  Prefetcher ahead_;
};

}  // namespace tilery::TILERY_ISA
