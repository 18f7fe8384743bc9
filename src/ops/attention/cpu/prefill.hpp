// Attention for many rows to a KV head. Everything is transposed, with rows along the lanes:
//   scores[key][row] = sum over d of K[key][d] * queries[d][row]
//   sums[j][row]    += sum over key of V[key][j] * weights[key][row]
// Elements of K and V are broadcast, so neither is transposed and any head size runs at full
// width; and softmax needs no reduction across lanes.
//
// A block of rows stays in L2 while the keys pass by once. Each block of keys is converted once,
// then used by every strip of rows that sees any of it.
#pragma once

#include "ops/attention/cpu/key_block.hpp"
#include "ops/attention/cpu/strip_mask.hpp"

namespace tilery::TILERY_ISA {

class Prefill {
 public:
  Prefill(const Job& job, std::byte* scratch) : job_(job), scratch_(scratch) {}

  void run() {
    const int64_t rows = job_.queries.size() * job_.group;
    // Equal blocks, because a thin last one would pay for a whole pass over the keys.
    const int64_t block = round_up(ceil_div(rows, ceil_div(rows, layout_.row_block)), kStrip);
    for (kv_head_ = job_.kv_heads.begin; kv_head_ < job_.kv_heads.end; ++kv_head_) {
      for (first_row_ = 0; first_row_ < rows; first_row_ += block) {
        rows_ = lesser(block, rows - first_row_);
        attend_row_block();
      }
    }
  }

 private:
  struct Statistics {
    F32 peak[kStripVectors];
    F32 total[kStripVectors];
    int32_t first_key[kStrip];  // The keys that each row sees.
    int32_t end_key[kStrip];
    int32_t diagonal[kStrip];
    float slope[kStrip];
    const uint8_t* mask_row[kStrip];
  };
  static_assert(sizeof(Statistics) <= kStrip * kRowStatisticsBytes);

  struct Strip {
    int64_t first_row;
    int64_t rows;
    float* queries;  // [word][kStrip]
    float* sums;     // [element][kStrip]
    Statistics& statistics;
  };

  template <class Element = float>
  Element* buffer(int64_t offset) const {
    return reinterpret_cast<Element*>(scratch_ + offset);
  }

  Strip strip_at(int64_t row) const {
    return {row, lesser(kStrip, rows_ - row), buffer(layout_.queries) + row * padded(job_.head_dim),
            buffer(layout_.sums) + row * padded(job_.value_dim),
            buffer<Statistics>(layout_.statistics)[row / kStrip]};
  }

  // Rows count the heads of a group first. A tile has fewer than 2^51, but dividing 32-bit
  // numbers is several times faster, so rows are counted from the start of the block.
  struct Position {
    int64_t query;
    int64_t head;
  };

  Position position_of(int64_t row) const {
    const auto index = static_cast<uint32_t>(first_member_ + row);
    const auto group = static_cast<uint32_t>(job_.group);
    return {first_query_ + index / group, kv_head_ * job_.group + index % group};
  }

  void attend_row_block() {
    first_query_ = job_.queries.begin + first_row_ / job_.group;
    first_member_ = first_row_ % job_.group;
    for (int64_t row = 0; row < rows_; row += kStrip) load_strip(strip_at(row));

    const Range keys = job_.keys_seen_by({first_query_, position_of(rows_ - 1).query + 1});
    const Range chunks = job_.chunks.chunks_of(keys);
    for (int64_t chunk = chunks.begin; chunk < chunks.end; ++chunk) {
      for (int64_t row = 0; row < rows_; row += kStrip) clear_strip(strip_at(row));
      const Range chunk_keys = keys.intersect(job_.chunks.keys_of({chunk, chunk + 1}));
      const int64_t step = layout_.key_block;
      for (int64_t start = round_down(chunk_keys.begin, step); start < chunk_keys.end;
           start += step) {
        block_.move_to(kv_head_, start, chunk_keys.intersect({start, start + step}),
                       keys.intersect({start + step, start + 2 * step}));
        attend_key_block();
      }
      for (int64_t row = 0; row < rows_; row += kStrip) deliver_strip(strip_at(row), chunks, chunk);
    }
  }

  void load_strip(const Strip& strip) const {
    Statistics& statistics = strip.statistics;
    const void* from[kStrip];
    for (int64_t r = 0; r < kStrip; ++r) {
      const Position at = position_of(strip.first_row + lesser(r, strip.rows - 1));
      const Range keys = job_.keys_seen_by({at.query, at.query + 1});
      statistics.first_key[r] = static_cast<int32_t>(keys.begin);
      statistics.end_key[r] = static_cast<int32_t>(keys.end);
      statistics.diagonal[r] = job_.diagonal_of(at.query);
      statistics.slope[r] = job_.scores.slopes ? job_.slope(at.query, at.head) : 0;
      statistics.mask_row[r] = job_.mask_row(at.query, at.head);
      from[r] = job_.row_in<void>(job_.q, at.query, at.head);
      prefetch(from[r], job_.head_dim * element_bytes_);
    }
    with_float_type(job_.dtype, [&]<class T>(T) {
      for (int64_t r = 0; r < strip.rows; r += kLanes) {
        pack_transposed<T>(
            strip.queries + r, kStrip,
            [&](int lane) { return static_cast<const T*>(from[r + lane]); }, strip.rows - r,
            job_.head_dim);
      }
    });
  }

  void clear_strip(const Strip& strip) const {
    std::memset(strip.sums, 0, padded(job_.value_dim) * kStrip * sizeof(float));
    for (int v = 0; v < kStripVectors; ++v) {
      strip.statistics.peak[v] = splat<F32>(-kInfinity);
      strip.statistics.total[v] = F32{};
    }
  }

  void attend_key_block() {
    allow_interrupt();
    for (int64_t row = 0; row < rows_; row += kStrip) {
      const Strip strip = strip_at(row);
      const Statistics& statistics = strip.statistics;
      Range seen =
          block_.keys().intersect({statistics.first_key[0], statistics.end_key[kStrip - 1]});
      if (job_.scores.mask) seen = mask_.read(job_, statistics.mask_row, seen);
      if (seen.empty()) continue;
      block_.load_once();
      // Any sooner, and the strips to come would push the next block out of L2 again.
      const int64_t later = row + prefetch_rows_;
      if (later >= rows_ || strip_at(later).statistics.first_key[0] >= block_.keys().end) {
        block_.start_prefetching();
      }
      with_count<kStripVectors>(ceil_div(strip.rows, kLanes), [&]<int kVectors>() {
        attend_strip<kVectors>(strip, whole_tiles(seen));
      });
    }
  }

  template <int kVectors>
  void attend_strip(const Strip& strip, Range keys) {
    compute_scores<kVectors>(strip, keys);
    const bool hides_keys = adjust_scores(strip, keys, kVectors);
    F32 decay[kVectors];
    scores_to_weights(strip.statistics, keys.size(), decay);
    if (hides_keys && !block_.values_are_finite()) {
      add_weighted_values_only(strip, keys, kVectors, decay);
    } else {
      add_values(strip, keys, decay);
    }
  }

  template <int kVectors>
  [[gnu::noinline]] void compute_scores(const Strip& strip, Range keys) {
    const int64_t stride = block_.key_stride();
    const int64_t depth = ceil_div(job_.head_dim, kKeysPerWord);
    float* scores = buffer(layout_.scores);
    for (int64_t key = keys.begin; key < keys.end; key += kTileRows, scores += kTileRows * kStrip) {
      block_.prefetch_a_key();
      const float* rows = block_.key_row(key);
      F32 dots[kTileRows][kVectors] = {};
      multiply_tile<kHasPairDot>(
          dots, [=](int r, int64_t word) { return rows + r * stride + word; }, strip.queries,
          kStrip, depth);
      const float scale = job_.scores.scale;
      for_each_register<kTileRows, kVectors>([&](int r, int v) TILERY_INLINE_LAMBDA {
        store(scores + r * kStrip + v * kLanes, dots[r][v] * scale);
      });
    }
  }

  // The cap, ALiBi and the masks. Away from the diagonal there is usually nothing to do.
  // Returns whether any key is hidden from any row.
  [[gnu::noinline]] bool adjust_scores(const Strip& strip, Range keys, int vectors) const {
    const Statistics& statistics = strip.statistics;
    float* scores = buffer(layout_.scores);
    const bool biased = job_.scores.are_biased();
    const Range seen_by_all{statistics.first_key[kStrip - 1], statistics.end_key[0]};
    const bool on_edge = seen_by_all.intersect(keys) != keys;
    if (biased || on_edge) {
      for (int64_t lane = 0; lane < int64_t{vectors} * kLanes; lane += kLanes) {
        const I32 first = load<I32>(statistics.first_key + lane);
        const I32 end = load<I32>(statistics.end_key + lane);
        const I32 diagonal = load<I32>(statistics.diagonal + lane);
        const F32 slopes = load<F32>(statistics.slope + lane);
        for (int64_t i = 0; i < keys.size(); ++i) {
          const auto key = static_cast<int32_t>(keys.begin + i);
          if (!biased && seen_by_all.contains(key)) continue;
          float* at = scores + i * kStrip + lane;
          const F32 score = bias_scores(job_, load<F32>(at), slopes, key - diagonal);
          store(at, key < first ? -kInfinity : key < end ? score : -kInfinity);
        }
      }
    }
    if (mask_.hides_any()) mask_.hide(keys, vectors, scores);
    return on_edge || mask_.hides_any();
  }

  // One step of online softmax, in place. `decay` is what the earlier sums must be scaled by.
  template <int kVectors>
  [[gnu::noinline]] void scores_to_weights(Statistics& statistics, int64_t keys,
                                           F32 (&decay)[kVectors]) const {
    float* scores = buffer(layout_.scores);
    F32 peak[kVectors];
    F32 total[kVectors] = {};
    TILERY_UNROLL
    for (int v = 0; v < kVectors; ++v) peak[v] = statistics.peak[v];
    for (int64_t key = 0; key < keys; key += 2) {
      TILERY_UNROLL
      for (int v = 0; v < kVectors; ++v) {
        const float* at = scores + key * kStrip + v * kLanes;
        peak[v] = max(max(load<F32>(at), load<F32>(at + kStrip)), peak[v]);
      }
    }
    TILERY_UNROLL
    for (int v = 0; v < kVectors; ++v) {
      decay[v] = exp2(statistics.peak[v] - safe_peak(peak[v]));
      statistics.peak[v] = peak[v];
      peak[v] = safe_peak(peak[v]);
    }
    for (int64_t key = 0; key < keys; key += 2) {
      TILERY_UNROLL
      for (int v = 0; v < kVectors; ++v) {
        float* at = scores + key * kStrip + v * kLanes;
        const F32 even = exp2(load<F32>(at) - peak[v]);
        const F32 odd = exp2(load<F32>(at + kStrip) - peak[v]);
        total[v] += even + odd;
        if constexpr (kHasPairDot) {
          store(scores + key / 2 * kStrip + v * kLanes, round_into_pairs(even, odd));
        } else {
          store(at, even);
          store(at + kStrip, odd);
        }
      }
    }
    TILERY_UNROLL
    for (int v = 0; v < kVectors; ++v) {
      statistics.total[v] = multiply_add(statistics.total[v], decay[v], total[v]);
    }
  }

  template <int kVectors>
  [[gnu::noinline]] void add_values(const Strip& strip, Range keys, const F32 (&decay)[kVectors]) {
    const float* weights = buffer(layout_.scores);
    for (int64_t j = 0; j < job_.value_dim; j += kTileRows) {
      block_.prefetch_a_key();
      const float* values = block_.value_tile(keys.begin, j);
      float* stored = strip.sums + j * kStrip;
      F32 sums[kTileRows][kVectors];
      for_each_register<kTileRows, kVectors>([&](int r, int v) TILERY_INLINE_LAMBDA {
        sums[r][v] = load<F32>(stored + r * kStrip + v * kLanes) * decay[v];
      });
      // On NEON a tile is two vectors of elements, which lie apart.
      const int64_t gap =
          kTileRows > kLanes ? block_.value_tile(keys.begin, j + kLanes) - (values + kLanes) : 0;
      multiply_tile<kHasPairDot>(
          sums, [=](int r, int64_t word) { return values + word * kLanes + r + r / kLanes * gap; },
          weights, kStrip, keys.size() / kKeysPerWord);
      for_each_register<kTileRows, kVectors>([&](int r, int v) TILERY_INLINE_LAMBDA {
        store(stored + r * kStrip + v * kLanes, sums[r][v]);
      });
    }
  }

  // add_values(), slowly but to the same bits, except that 0 times NaN or infinity is 0.
  [[gnu::cold]] void add_weighted_values_only(const Strip& strip, Range keys, int vectors,
                                              const F32* decay) const {
    for (int64_t j = 0; j < job_.value_dim; ++j) {
      for (int v = 0; v < vectors; ++v) {
        float* stored = strip.sums + j * kStrip + v * kLanes;
        F32 sums = load<F32>(stored) * decay[v];
        const float* next = buffer(layout_.scores) + v * kLanes;
        for (int64_t key = keys.begin; key < keys.end; key += kKeysPerWord, next += kStrip) {
          const auto weights = load<ElementBits>(next);
          const auto values =
              bits_as<ElementBits>(splat<U32>(load<uint32_t>(block_.value_tile(key, j))));
          sums = multiply_words<kHasPairDot>(bits_as<F32>(weights != 0 ? values : 0),
                                             bits_as<F32>(weights), sums);
        }
        store(stored, sums);
      }
    }
  }

  void deliver_strip(const Strip& strip, Range chunks, int64_t chunk) const {
    float* states = buffer(layout_.states);
    for (int64_t first = 0; first < strip.rows; first += kLanes) {
      for (int64_t j = 0; j < job_.value_dim; j += kLanes) {
        F32 block[kLanes];
        TILERY_UNROLL
        for (int i = 0; i < kLanes; ++i)
          block[i] = load<F32>(strip.sums + (j + i) * kStrip + first);
        transpose(block);
        TILERY_UNROLL
        for (int i = 0; i < kLanes; ++i) store(states + i * value_stride_ + j, block[i]);
      }
      for (int64_t lane = 0; lane < lesser(kLanes, strip.rows - first); ++lane) {
        float* state = states + lane * value_stride_;
        state[padded(job_.value_dim)] = strip.statistics.peak[first / kLanes][lane];
        state[padded(job_.value_dim) + 1] = strip.statistics.total[first / kLanes][lane];
        const int64_t row = strip.first_row + first + lane;
        if (chunk + 1 == chunks.end && row + kLanes < rows_) {
          const Position later = position_of(row + kLanes);
          prefetch(job_.row_in<void>(job_.out, later.query, later.head),
                   job_.value_dim * element_bytes_);
        }
        const Position at = position_of(row);
        deliver_state(job_, state, buffer(layout_.folded) + row * value_stride_, chunks, chunk,
                      at.query, at.head);
      }
    }
  }

  const Job& job_;
  std::byte* scratch_;
  const ScratchLayout& layout_ = *job_.layout;
  const int64_t element_bytes_ = size_of(job_.dtype);
  const int64_t value_stride_ = row_stride(job_.value_dim);

  // The strips that it takes to prefetch a block, at a key for each register tile.
  const int64_t prefetch_rows_ =
      kStrip * ceil_div(layout_.key_block * kTileRows, layout_.key_block + job_.value_dim);
  KeyBlock block_{job_, scratch_};
  StripMask mask_;

  // The block of rows in hand.
  int64_t kv_head_ = 0;
  int64_t first_row_ = 0;
  int64_t rows_ = 0;
  int64_t first_query_ = 0;
  int64_t first_member_ = 0;
};

}  // namespace tilery::TILERY_ISA
