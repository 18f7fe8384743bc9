// The rows that decode has in hand: their queries, their running softmax, and their sums.
//
// A *slot* is a place for one row. Slots lie as [KV head][row], with each head's padded to whole
// *groups* of kRows, which a register tile takes together.
#pragma once

#include "ops/attention/cpu/decode_products.hpp"

namespace tilery::TILERY_ISA {

template <class Products, int kRows>
class DecodeRows {
 public:
  using Block = KeyStream::Block;

  static constexpr bool kScaled = std::is_same_v<typename Products::Element, int8_t>;

  // `rows` counts from the job's first query, with the heads of a group first.
  DecodeRows(const Job& job, std::byte* scratch, Range kv_heads, Range rows)
      : job_(job), scratch_(scratch), kv_heads_(kv_heads), rows_(rows) {
    load_queries();
  }

  int64_t slots_per_head() const { return slots_per_head_; }
  float* query_of(int64_t slot) const { return row_in(job_.layout->queries, query_stride_, slot); }
  float* sums_of(int64_t slot) const { return row_in(job_.layout->sums, sum_stride_, slot); }
  float* scores_of(int64_t slot) const {
    return reinterpret_cast<float*>(scratch_ + job_.layout->scores) + slot * kDecodeKeys;
  }

  // These three take the first slot of a group.
  F32 scale_of(int64_t slot) const { return statistics_of(slot).scale; }

  TILERY_INLINE Range keys_seen_by_any(int64_t slot) const {
    return {statistics_of(slot).first_key[0], statistics_of(slot).end_key[kRows - 1]};
  }

  TILERY_INLINE Range keys_seen_by_all(int64_t slot) const {
    return {statistics_of(slot).first_key[kRows - 1], statistics_of(slot).end_key[0]};
  }

  // Calls visit(slot, query, head) for each real row.
  template <class Visit>
  void for_each_row(const Visit& visit) const {
    for (int64_t kv_head = kv_heads_.begin; kv_head < kv_heads_.end; ++kv_head) {
      const int64_t first = (kv_head - kv_heads_.begin) * slots_per_head_;
      int64_t query = first_query_;
      int64_t member = first_member_;
      for (int64_t slot = first; slot < first + rows_.size(); ++slot) {
        visit(slot, query, kv_head * job_.group + member);
        if (++member < job_.group) continue;
        member = 0;
        ++query;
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

  // Turns a group's dot products with a block into the weights that Products takes.
  TILERY_INLINE void weigh(const Block& block, int64_t kv_head, int64_t slot, bool plain) const {
    float* scores = scores_of(slot);
    if constexpr (kScaled)
      scale_by_key<false>(block.k_scale, kv_head * job_.k_scale.head_stride, scores);
    if (!plain) adjust_scores(block, kv_head, slot);
    scores_to_weights(slot, scores);
    if constexpr (kScaled)
      scale_by_key<true>(block.v_scale, kv_head * job_.v_scale.head_stride, scores);
    Products::prepare_weights(scores);
  }

  void deliver_states(Range chunks, int64_t chunk) const {
    auto* state = reinterpret_cast<float*>(scratch_ + job_.layout->states);
    auto* folded = reinterpret_cast<float*>(scratch_ + job_.layout->folded);
    for_each_row([&](int64_t slot, int64_t query, int64_t head) {
      const float* sums = sums_of(slot);
      for (int64_t j = 0; j < job_.value_dim; j += kStep, sums += kStep * kRows) {
        Products::store_in_order(state + j, load<F32>(sums), load<F32>(sums + kLanes));
      }
      state[padded(job_.value_dim)] = statistics_of(slot).peak[slot % kRows];
      state[padded(job_.value_dim) + 1] = statistics_of(slot).total[slot % kRows];
      deliver_state(job_, state, folded + slot * row_stride(job_.value_dim), chunks, chunk, query,
                    head);
    });
  }

 private:
  static constexpr int kKeysPerVector = kLanes / kRows;
  static constexpr int kScoreVectors = kDecodeKeys / kKeysPerVector;

  // Of a group. Lane i is for row i % kRows, as in its scores.
  struct Statistics {
    F32 peak;
    F32 total;
    F32 slope;
    F32 scale;  // From a dot product to a score.
    I32 first_key;
    I32 end_key;
    I32 diagonal;
  };
  static_assert(sizeof(Statistics) <= kRows * kSlotStatisticsBytes);

  float* row_in(int64_t buffer, int64_t stride, int64_t slot) const {
    return reinterpret_cast<float*>(scratch_ + buffer) + round_down(slot, kRows) * stride +
           slot % kRows * kStep;
  }
  Statistics& statistics_of(int64_t slot) const {
    return reinterpret_cast<Statistics*>(scratch_ + job_.layout->statistics)[slot / kRows];
  }

  void load_queries() const {
    std::memset(query_of(0), 0, slots_ * query_stride_ * sizeof(float));
    for_each_row([&](int64_t slot, int64_t query, int64_t head) {
      const float unit =
          Products::load_query(job_, job_.row_in<void>(job_.q, query, head), query_of(slot));
      const Range keys = job_.keys_seen_by({query, query + 1});
      // The lanes of later slots too, so that those of padding are never left unset.
      const auto lanes = lane_numbers() % kRows >= static_cast<int32_t>(slot % kRows);
      Statistics& own = statistics_of(slot);
      own.scale = lanes ? job_.scores.scale * unit : own.scale;
      own.slope = lanes ? job_.slope(query, head) : own.slope;
      own.first_key = lanes ? static_cast<int32_t>(keys.begin) : own.first_key;
      own.end_key = lanes ? static_cast<int32_t>(keys.end) : own.end_key;
      own.diagonal = lanes ? job_.diagonal_of(query) : own.diagonal;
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

  // In each lane, a bit for every key of the block that the explicit mask shows its row.
  U32 shown_by_mask(const Block& block, int64_t kv_head, int64_t slot) const {
    U32 shown = ~U32{};
    const int64_t first = slot - (kv_head - kv_heads_.begin) * slots_per_head_;
    for (int64_t row = first; row < lesser(first + kRows, rows_.size()); ++row) {
      const int64_t index = first_member_ + row;
      const uint8_t* mask = job_.mask_row(first_query_ + index / job_.group,
                                          kv_head * job_.group + index % job_.group);
      const uint32_t bits = mask_bits(job_, mask, block.start, block.keys);
      shown = lane_numbers() % kRows == static_cast<int32_t>(row - first) ? bits : shown;
    }
    return shown;
  }

  // The cap, ALiBi and the masks.
  [[gnu::noinline]] void adjust_scores(const Block& block, int64_t kv_head, int64_t slot) const {
    const Statistics own = statistics_of(slot);
    const U32 shown = block.masked != 0 ? shown_by_mask(block, kv_head, slot) : ~U32{};
    float* scores = scores_of(slot);
    for (int v = 0; v < kScoreVectors; ++v) {
      const I32 within = key_at(lane_numbers() / kRows + v * kKeysPerVector);
      const I32 key = static_cast<int32_t>(block.start) + within;
      F32 score = bias_scores(job_, load<F32>(scores + v * kLanes), own.slope, key - own.diagonal);
      score = (shown >> bits_as<U32>(within) & 1) != 0 ? score : -kInfinity;
      store(scores + v * kLanes, key < own.first_key ? -kInfinity
                                 : key < own.end_key ? score
                                                     : -kInfinity);
    }
  }

  // One step of online softmax, in place.
  TILERY_INLINE void scores_to_weights(int64_t slot, float* scores) const {
    Statistics& statistics = statistics_of(slot);
    const F32 highest =
        combine_vectors([&](int v) TILERY_INLINE_LAMBDA { return load<F32>(scores + v * kLanes); },
                        [](F32 a, F32 b) TILERY_INLINE_LAMBDA { return max(a, b); });
    const F32 peak = max(highest, statistics.peak);
    // Far into a chunk, a new peak is rare.
    if (nonzero_bytes(bits_as<U8>(peak) ^ bits_as<U8>(statistics.peak)) != 0)
      raise_peak(slot, peak);
    const F32 base = safe_peak(statistics.peak);
    const auto weights_of = [&](int v) TILERY_INLINE_LAMBDA {
      const F32 weights = exp2(load<F32>(scores + v * kLanes) - base);
      store(scores + v * kLanes, weights);
      return weights;
    };
    statistics.total += add_places(
        combine_vectors(weights_of, [](F32 a, F32 b) TILERY_INLINE_LAMBDA { return a + b; }));
  }

  // These two add a row's weights in one tree, whatever kRows is: first the places that are 16
  // apart, then 8, and so on. The far ones lie in other vectors, and the near ones in other lanes.
  template <int kFirst = 0, int kStride = 1, class Vector, class Combine>
  TILERY_INLINE static F32 combine_vectors(const Vector& vector, const Combine& combine) {
    if constexpr (kStride == kScoreVectors) {
      return vector(kFirst);
    } else {
      const F32 first = combine_vectors<kFirst, 2 * kStride>(vector, combine);
      return combine(first, combine_vectors<kFirst + kStride, 2 * kStride>(vector, combine));
    }
  }

  template <int kStride = kLanes / 2>
  TILERY_INLINE static F32 add_places(F32 weights) {
    if constexpr (kStride < kRows) {
      return weights;
    } else {
      return add_places<kStride / 2>(weights + swap_lanes<kStride>(weights));
    }
  }

  // A row whose peak stays is multiplied by exactly 1.
  [[gnu::noinline]] void raise_peak(int64_t slot, F32 peaks) const {
    Statistics& statistics = statistics_of(slot);
    const F32 peak = reduce_lanes<kRows>(peaks, [](F32 a, F32 b) { return max(a, b); });
    const F32 decay = exp2(statistics.peak - safe_peak(peak));
    statistics.peak = peak;
    statistics.total *= decay;
    float* sums = sums_of(slot);
    const int64_t size = job_.value_dim;
    for (int64_t j = 0; j < size; j += kStep) {
      for_each_register<kRows, 2>([&](int r, int v) TILERY_INLINE_LAMBDA {
        float* at = sum_at<kRows>(sums + j * kRows, r, v);
        store(at, load<F32>(at) * decay[r]);
      });
    }
  }

  const Job& job_;
  std::byte* scratch_;
  const Range kv_heads_;
  const Range rows_;
  const int64_t first_query_ = job_.queries.begin + rows_.begin / job_.group;
  const int64_t first_member_ = rows_.begin % job_.group;
  const int64_t slots_per_head_ = round_up(rows_.size(), kRows);
  const int64_t slots_ = slots_per_head_ * kv_heads_.size();
  const int64_t query_stride_ = padded(job_.head_dim);
  const int64_t sum_stride_ = padded(job_.value_dim);
};

}  // namespace tilery::TILERY_ISA
