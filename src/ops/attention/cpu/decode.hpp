// Attention for a few rows to a KV head, where the cost is reading K and V. They are read once,
// a block of keys at a time, for kRows rows together.
#pragma once

#include "ops/attention/cpu/decode_products.hpp"

namespace tilery::TILERY_ISA {

template <class Products, int kRows>
class Decode {
 public:
  Decode(const Job& job, std::byte* scratch) : job_(job), scratch_(scratch) {}

  void run() {
    std::memset(zeros_, 0, sum_stride_ * sizeof(float));
    load_queries();
    const Range chunks = job_.chunks_of(job_.keys);
    for (int64_t chunk = chunks.begin; chunk < chunks.end; ++chunk) {
      allow_interrupt();
      clear_states();
      while (stream_.advance((chunk + 1) * job_.chunk_keys)) attend_block(stream_.block());
      deliver_states(chunks, chunk);
    }
  }

 private:
  using Block = KeyStream::Block;

  static constexpr int kKeysPerVector = kLanes / kRows;  // Scores lie as [place][row].
  static constexpr int kScoreVectors = kDecodeKeys / kKeysPerVector;
  static constexpr bool kScaled = std::is_same_v<typename Products::Element, int8_t>;

  struct Statistics {
    F32 peak;   // Each row's, repeated along the lanes.
    F32 total;  // Each row's, in parts.
    F32 slope;
    F32 scale;  // From a dot product to a score.
  };
  static_assert(sizeof(Statistics) <= kSlotStatisticsBytes);

  // Slots are rows, [head][row], with each head's padded to a multiple of kRows.
  float* query_of(int64_t slot) const { return row_in(job_.layout->queries, query_stride_, slot); }
  float* sums_of(int64_t slot) const { return row_in(job_.layout->sums, sum_stride_, slot); }
  float* row_in(int64_t buffer, int64_t stride, int64_t slot) const {
    return reinterpret_cast<float*>(scratch_ + buffer) + round_down(slot, kRows) * stride +
           slot % kRows * kStep;
  }
  float* scores_of(int64_t slot) const {
    return reinterpret_cast<float*>(scratch_ + job_.layout->scores) + slot * kDecodeKeys;
  }
  Statistics& statistics_of(int64_t slot) const {
    return reinterpret_cast<Statistics*>(scratch_ + job_.layout->statistics)[slot / kRows];
  }

  // Calls visit(slot, query, head) for each real row.
  template <class Visit>
  void for_each_row(const Visit& visit) const {
    for (int64_t kv_head = job_.kv_heads.begin; kv_head < job_.kv_heads.end; ++kv_head) {
      int64_t slot = (kv_head - job_.kv_heads.begin) * slots_per_head_;
      for (int64_t query = job_.queries.begin; query < job_.queries.end; ++query) {
        for (int64_t member = 0; member < job_.group; ++member) {
          visit(slot++, query, kv_head * job_.group + member);
        }
      }
    }
  }

  void load_queries() {
    std::memset(query_of(0), 0, slots_ * query_stride_ * sizeof(float));
    for_each_row([&](int64_t slot, int64_t query, int64_t head) {
      const float unit = Products::load_query(job_, job_.q.at<void>(query, head), query_of(slot));
      // The lanes of later slots too, so that those of padding are never left unset.
      const auto lanes = lane_numbers() % kRows >= static_cast<int32_t>(slot % kRows);
      Statistics& statistics = statistics_of(slot);
      statistics.scale = lanes ? job_.scores.scale * unit : statistics.scale;
      statistics.slope = lanes ? job_.slope(head) : statistics.slope;
    });
    for (int64_t row = 0; row < slots_per_head_; ++row) {
      const int64_t query = job_.queries.begin + lesser(row, rows_ - 1) / job_.group;
      const Range keys = job_.keys_seen_by({query, query + 1});
      for (int64_t lane = row % kRows; lane < kLanes; lane += kRows) {
        first_key_[row / kRows][lane] = static_cast<int32_t>(keys.begin);
        end_key_[row / kRows][lane] = static_cast<int32_t>(keys.end);
        diagonal_[row / kRows][lane] = static_cast<int32_t>(job_.diagonal + query);
      }
    }
  }

  void clear_states() const {
    std::memset(sums_of(0), 0, slots_ * sum_stride_ * sizeof(float));
    for (int64_t slot = 0; slot < slots_; slot += kRows) {
      statistics_of(slot).peak = splat<F32>(-kInfinity);
      statistics_of(slot).total = F32{};
    }
  }

  // Calls visit(KV head, first row, slot) for each kRows rows, with slots counted from `heads`.
  template <class Visit>
  TILERY_INLINE void for_each_row_group(Range heads, const Visit& visit) const {
    const int64_t rows = rows_;
    int64_t slot = 0;
    for (int64_t head = heads.begin; head < heads.end; ++head) {
      for (int64_t row = 0; row < rows; row += kRows, slot += kRows) visit(head, row, slot);
    }
  }

  void attend_block(const Block& block) {
    for (int first = 0; first < kDecodeKeys; first += kStretches) score_batch(first);
    const uint32_t seen_by_all = block.bits_of(seen_by_all_) & ~block.masked;
    weigh(block, seen_by_all == ~0U);
    if constexpr (!kScaled) {
      const uint32_t hidden = block.bits_of(block.keys) & ~seen_by_all;
      if (hidden != 0 && !stream_.template values_are_finite<typename Products::Element>(hidden)) {
        return add_row_by_row(block);
      }
    }
    add_block(job_.kv_heads, scores_of(0), sums_of(0));
  }

  [[gnu::noinline]] void score_batch(int64_t first) const {
    const float* queries = query_of(0);
    float* scores = scores_of(0) + first * kRows;
    const int64_t size = job_.head_dim;
    for_each_row_group(
        job_.kv_heads, [&](int64_t head, int64_t, int64_t slot) TILERY_INLINE_LAMBDA {
          Products::compute_scores(stream_.keys(first, head), queries + slot * padded(size), size,
                                   statistics_of(slot).scale, scores + slot * kDecodeKeys);
        });
  }

  TILERY_INLINE void add_block(Range heads, const float* weights, float* sums) {
    for (int first = 0; first < kDecodeKeys; first += Products::kValueBatch) {
      add_batch(first, heads, weights, sums);
    }
  }

  [[gnu::noinline]] void add_batch(int64_t first, Range heads, const float* weights, float* sums) {
    const int64_t size = job_.value_dim;
    for_each_row_group(heads, [&](int64_t head, int64_t, int64_t slot) TILERY_INLINE_LAMBDA {
      Products::add_values(stream_.values(first, head), size, weights + slot * kDecodeKeys, first,
                           sums + slot * padded(size));
    });
  }

  // A weight of zero does not cancel a value that is not finite. So each row has a turn on a copy
  // of its head's sums, in which the keys that it cannot see are zeros.
  [[gnu::cold]] void add_row_by_row(const Block& block) {
    float* copy = reinterpret_cast<float*>(zeros_) + row_stride(job_.value_dim);
    for_each_row([&](int64_t slot, int64_t query, int64_t head) {
      uint32_t seen = block.bits_of(job_.keys_seen_by({query, query + 1}));
      if (block.masked != 0) {
        seen &= mask_bits(job_, job_.mask_row(query, head), block.start, block.keys);
      }
      stream_.show_only(seen);
      const int64_t first = round_down(slot, slots_per_head_);
      std::memcpy(copy, sums_of(first), slots_per_head_ * sum_stride_ * sizeof(float));
      add_block({head / job_.group, head / job_.group + 1}, scores_of(first), copy);
      const float* own = copy + (sums_of(slot) - sums_of(first));
      for (int64_t j = 0; j < job_.value_dim; j += kStep) {
        std::memcpy(sums_of(slot) + j * kRows, own + j * kRows, kStep * sizeof(float));
      }
    });
  }

  [[gnu::noinline]] void weigh(const Block& block, bool all_seen) const {
    const bool plain = all_seen && !job_.scores.are_biased();
    for_each_row_group(
        job_.kv_heads, [&](int64_t head, int64_t row, int64_t slot) TILERY_INLINE_LAMBDA {
          float* scores = scores_of(slot);
          if constexpr (kScaled)
            scale_by_key<false>(block.k_scale, head * job_.k_scale.head_stride, scores);
          if (!plain) adjust_scores(block, head, row, statistics_of(slot).slope, scores);
          scores_to_weights(slot, scores);
          if constexpr (kScaled)
            scale_by_key<true>(block.v_scale, head * job_.v_scale.head_stride, scores);
          Products::prepare_weights(scores);
        });
  }

  // If kWeights, a zero stays one: a hidden key's scale may be anything.
  template <bool kWeights>
  TILERY_INLINE static void scale_by_key(const std::byte* const* scales, int64_t offset,
                                         float* scores) {
    TILERY_UNROLL
    for (int v = 0; v < kScoreVectors; ++v) {
      F32 factors{};
      TILERY_UNROLL
      for (int i = 0; i < kKeysPerVector; ++i) {
        const F32 scale = splat<F32>(load<float>(scales[v * kKeysPerVector + i] + offset));
        factors = lane_numbers() / kRows >= i ? scale : factors;
      }
      const F32 plain = load<F32>(scores + v * kLanes);
      if constexpr (kWeights) factors = plain == 0 ? plain : factors;
      store(scores + v * kLanes, plain * factors);
    }
  }

  // The cap, ALiBi and the masks.
  [[gnu::noinline]] void adjust_scores(const Block& block, int64_t kv_head, int64_t first_row,
                                       F32 slopes, float* scores) const {
    const I32 first = first_key_[first_row / kRows];
    const I32 end = end_key_[first_row / kRows];
    U32 shown = ~U32{};
    for (int64_t row = first_row; block.masked != 0 && row < lesser(first_row + kRows, rows_);
         ++row) {
      const auto* mask = job_.mask_row(job_.queries.begin + row / job_.group,
                                       kv_head * job_.group + row % job_.group);
      const uint32_t bits = mask_bits(job_, mask, block.start, block.keys);
      shown = lane_numbers() % kRows == static_cast<int32_t>(row - first_row) ? bits : shown;
    }
    for (int v = 0; v < kScoreVectors; ++v) {
      const I32 within = key_at(lane_numbers() / kRows + v * kKeysPerVector);
      const I32 key = static_cast<int32_t>(block.start) + within;
      F32 score = bias_scores(job_, load<F32>(scores + v * kLanes), slopes,
                              key - diagonal_[first_row / kRows]);
      score = (shown >> bits_as<U32>(within) & 1) != 0 ? score : -kInfinity;
      store(scores + v * kLanes, key < first ? -kInfinity : key < end ? score : -kInfinity);
    }
  }

  // One step of online softmax, in place.
  TILERY_INLINE void scores_to_weights(int64_t slot, float* scores) const {
    Statistics& statistics = statistics_of(slot);
    F32 peak = statistics.peak;
    TILERY_UNROLL
    for (int v = 0; v < kScoreVectors; ++v) peak = max(load<F32>(scores + v * kLanes), peak);
    // Far into a chunk, a new peak is rare.
    if (nonzero_bytes(bits_as<U8>(peak) ^ bits_as<U8>(statistics.peak)) != 0)
      raise_peak(slot, peak);
    const F32 base = safe_peak(statistics.peak);
    F32 total = statistics.total;
    TILERY_UNROLL
    for (int v = 0; v < kScoreVectors; ++v) {
      const F32 weights = exp2(load<F32>(scores + v * kLanes) - base);
      store(scores + v * kLanes, weights);
      total += weights;
    }
    statistics.total = total;
  }

  [[gnu::noinline]] void raise_peak(int64_t slot, F32 peaks) const {
    Statistics& statistics = statistics_of(slot);
    const F32 peak = reduce_lanes<kRows>(peaks, [](F32 a, F32 b) { return max(a, b); });
    const F32 decay = exp2(statistics.peak - safe_peak(peak));
    statistics.peak = peak;
    statistics.total *= decay;
    float* sums = sums_of(slot);
    for (int64_t j = 0; j < job_.value_dim; j += kStep) {
      for_each_register<kRows, 2>([&](int r, int v) TILERY_INLINE_LAMBDA {
        float* at = sum_at<kRows>(sums + j * kRows, r, v);
        store(at, load<F32>(at) * decay[r]);
      });
    }
  }

  void deliver_states(Range chunks, int64_t chunk) const {
    auto* state = reinterpret_cast<float*>(scratch_ + job_.layout->states);
    auto* folded = reinterpret_cast<float*>(scratch_ + job_.layout->folded);
    for_each_row([&](int64_t slot, int64_t query, int64_t head) {
      const Statistics& statistics = statistics_of(slot);
      const F32 total = reduce_lanes<kRows>(statistics.total, [](F32 a, F32 b) { return a + b; });
      for (int64_t j = 0; j < job_.value_dim; j += kStep) {
        const float* sums = sums_of(slot) + j * kRows;
        Products::store_in_order(state + j, load<F32>(sums), load<F32>(sums + kLanes));
      }
      state[padded(job_.value_dim)] = statistics.peak[slot % kRows];
      state[padded(job_.value_dim) + 1] = total[slot % kRows];
      deliver_state(job_, state, folded + slot * row_stride(job_.value_dim), chunks, chunk, query,
                    head);
    });
  }

  static constexpr int kRowGroups = ceil_div(kMaxDecodeRows, kRows);
  I32 first_key_[kRowGroups] = {};  // The keys that each lane's row sees.
  I32 end_key_[kRowGroups] = {};
  I32 diagonal_[kRowGroups] = {};
  const Job& job_;
  std::byte* scratch_;
  const int64_t rows_ = job_.queries.size() * job_.group;
  const int64_t slots_per_head_ = round_up(rows_, kRows);
  const int64_t slots_ = slots_per_head_ * job_.kv_heads.size();
  const int64_t query_stride_ = padded(job_.head_dim);
  const int64_t sum_stride_ = padded(job_.value_dim);
  const Range seen_by_all_{job_.queries.end - 1 + job_.low, job_.queries.begin + job_.high + 1};
  // Decode needs only the first of the states. Zeros follow it, and then room for a head's sums.
  static_assert(2 + kMaxDecodeRows <= kWidestLanes);
  std::byte* zeros_ = scratch_ + job_.layout->states + row_stride(job_.value_dim) * sizeof(float);
  KeyStream stream_{job_, zeros_};
};

}  // namespace tilery::TILERY_ISA
