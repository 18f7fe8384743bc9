// Attention for a few rows to a KV head, where the cost is reading K and V. They are read in
// place, once, with a head's elements along the lanes, for kRows rows at a time.
//
// The heads of a token lie side by side in memory, so a block of keys is taken for all of the
// tile's heads together. Meanwhile the next block is prefetched in address order: hardware
// prefetchers cannot guess the next page.
#pragma once

#include "ops/attention/cpu/states.hpp"
#include "simd/gemm.hpp"

namespace tilery::TILERY_ISA {

template <class T, int kRows>
class Decode {
 public:
  Decode(const Job& job, std::byte* scratch) : job_(job), scratch_(scratch) {}

  void run() {
    load_queries();
    const Range chunks = job_.chunks_of(job_.keys);
    KeyWalk walk(job_, job_.keys.begin);
    find_block(walk, round_down(job_.keys.begin, kBlockKeys), next_);
    for (int64_t chunk = chunks.begin; chunk < chunks.end; ++chunk) {
      clear_states();
      while (next_.start < lesser(job_.keys.end, (chunk + 1) * job_.chunk_keys)) {
        block_ = next_;
        find_block(walk, block_.start + kBlockKeys, next_);
        attend_block();
      }
      deliver_states(chunks, chunk);
    }
  }

 private:
  static constexpr int kBlockKeys = 16;
  static constexpr int kKeysPerVector = kLanes / kRows;  // Scores lie as [key][row].
  static constexpr int kScoreVectors = kBlockKeys / kKeysPerVector;
  static constexpr int64_t kStep = 2 * kLanes;  // Elements that load_step takes.
  static constexpr int kValueSteps = lesser(kRegisters / 4 / kRows, 4);
  static constexpr bool kInterleaved = std::is_same_v<T, BFloat16>;

  struct Block {
    int64_t start = 0;
    Range keys;
    const std::byte* k[kBlockKeys] = {};
    const std::byte* v[kBlockKeys] = {};
  };

  // A key's row for the head in hand, and the row to prefetch while it is read.
  struct Lookahead {
    const T* now[kBlockKeys];
    const T* later[kBlockKeys];
  };

  struct Statistics {
    F32 peak;   // Each row's, repeated along the lanes.
    F32 total;  // Each row's, in parts.
  };

  // bfloat16 widens in one instruction if a vector takes every other element. The order matters to
  // no product, so queries and sums keep it too, until a state is delivered.
  TILERY_INLINE static void load_step(const T* from, int64_t count, F32 (&step)[2]) {
    if constexpr (kInterleaved) {
      const U32 pairs = load_up_to<U32>(from, 2 * count);
      step[0] = bits_as<F32>(pairs << 16);
      step[1] = bits_as<F32>(pairs & 0xffff0000);
    } else {
      step[0] = load_floats(from, count);
      step[1] = count > kLanes ? load_floats(from + kLanes, count - kLanes) : F32{};
    }
  }

  // Slots are rows, [head][row], with each head's padded to a multiple of kRows.
  float* query_of(int64_t slot) const {
    return reinterpret_cast<float*>(scratch_ + job_.layout->queries) + slot * query_stride_;
  }
  float* state_of(int64_t slot) const {
    return reinterpret_cast<float*>(scratch_ + job_.layout->sums) + slot * state_stride_;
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
      const T* from = job_.q.template at<T>(query, head);
      for (int64_t d = 0; d < job_.head_dim; d += kStep) {
        F32 step[2];
        load_step(from + d, job_.head_dim - d, step);
        std::memcpy(query_of(slot) + d, step, sizeof step);
      }
    });
    for (int64_t row = 0; row < slots_per_head_; ++row) {
      const int64_t query = job_.queries.begin + lesser(row, rows_ - 1) / job_.group;
      const Range keys = job_.keys_seen_by({query, query + 1});
      for (int64_t lane = row % kRows; lane < kLanes; lane += kRows) {
        first_key_[row / kRows][lane] = static_cast<int32_t>(keys.begin);
        end_key_[row / kRows][lane] = static_cast<int32_t>(keys.end);
      }
    }
  }

  void clear_states() const {
    std::memset(state_of(0), 0, slots_ * state_stride_ * sizeof(float));
    for (int64_t slot = 0; slot < slots_; slot += kRows) {
      statistics_of(slot) = {splat<F32>(-kInfinity), F32{}};
    }
  }

  // Places outside the tile point at a key inside it. Their scores are computed, then hidden.
  void find_block(KeyWalk& walk, int64_t start, Block& block) const {
    block.start = start;
    block.keys = job_.keys.intersect({start, start + kBlockKeys});
    if (block.keys.empty()) return;
    KeyWalk::Key rows = walk.next();
    for (int i = 0; i < kBlockKeys; ++i) {
      if (start + i > block.keys.begin && start + i < block.keys.end) rows = walk.next();
      block.k[i] = rows.k;
      block.v[i] = rows.v;
    }
  }

  void attend_block() {
    const Range heads = job_.kv_heads;
    const int64_t k_step = job_.k.head_step;
    const int64_t v_step = job_.v.head_step;
    int64_t later_key = 0;
    int64_t later_head = heads.begin;
    int64_t slot = 0;
    for (int64_t head = heads.begin; head < heads.end; ++head) {
      Lookahead keys;
      Lookahead values;
      for (int i = 0; i < kBlockKeys; ++i) {
        keys.now[i] = reinterpret_cast<const T*>(block_.k[i] + head * k_step);
        values.now[i] = reinterpret_cast<const T*>(block_.v[i] + head * v_step);
        keys.later[i] = reinterpret_cast<const T*>(next_.k[later_key] + later_head * k_step);
        values.later[i] = reinterpret_cast<const T*>(next_.v[later_key] + later_head * v_step);
        const bool token_done = ++later_head == heads.end;
        later_key += token_done ? 1 : 0;
        later_head = token_done ? heads.begin : later_head;
      }
      for (int64_t row = 0; row < rows_; row += kRows, slot += kRows) {
        alignas(F32) float scores[kBlockKeys * kRows];
        compute_scores(keys, query_of(slot), scores);
        adjust_scores(head, row, scores);
        add_values(values, state_of(slot), scores, scores_to_weights(statistics_of(slot), scores));
      }
    }
  }

  [[gnu::noinline]] void compute_scores(const Lookahead& keys, const float* queries,
                                        float* scores) const {
    const int64_t size = job_.head_dim;
    const int64_t stride = query_stride_;
    for (int first = 0; first < kBlockKeys; first += kKeysPerVector) {
      F32 dots[kLanes] = {};
      const auto add = [&](int64_t d, int64_t count) TILERY_INLINE_LAMBDA {
        TILERY_UNROLL
        for (int i = 0; i < kKeysPerVector; ++i) {
          prefetch(keys.later[first + i] + d, kStep * sizeof(T));
          F32 key[2];
          load_step(keys.now[first + i] + d, count, key);
          for_each_register<2, kRows>([&](int half, int r) TILERY_INLINE_LAMBDA {
            F32& dot = dots[i * kRows + r];
            dot = multiply_add(key[half], load<F32>(queries + r * stride + d + half * kLanes), dot);
          });
        }
      };
      int64_t d = 0;
      for (; d + kStep <= size; d += kStep) add(d, kStep);
      if (d < size) add(d, size - d);
      store(scores + first * kRows, sum_each(dots) * job_.scale);
    }
  }

  TILERY_INLINE void adjust_scores(int64_t kv_head, int64_t first_row, float* scores) const {
    const I32 first = first_key_[first_row / kRows];
    const I32 end = end_key_[first_row / kRows];
    I32 key = static_cast<int32_t>(block_.start) + lane_numbers() / kRows;
    for (int v = 0; v < kScoreVectors; ++v, key += kKeysPerVector) {
      F32 score = load<F32>(scores + v * kLanes);
      if (job_.cap != 0) score = job_.cap * tanh(score);
      store(scores + v * kLanes, key < first ? -kInfinity : key < end ? score : -kInfinity);
    }
    if (job_.mask.data == nullptr) return;
    for (int64_t row = first_row; row < lesser(first_row + kRows, rows_); ++row) {
      apply_mask(job_, job_.queries.begin + row / job_.group,
                 kv_head * job_.group + row % job_.group, block_.keys,
                 scores + (block_.keys.begin - block_.start) * kRows + row - first_row, kRows);
    }
  }

  // One step of online softmax, in place. Returns what the earlier sums must be scaled by.
  TILERY_INLINE static F32 scores_to_weights(Statistics& statistics, float* scores) {
    F32 peak = statistics.peak;
    for (int v = 0; v < kScoreVectors; ++v) peak = max(load<F32>(scores + v * kLanes), peak);
    peak = reduce_lanes<kRows>(peak, [](F32 a, F32 b) { return max(a, b); });
    const F32 decay = exp2(statistics.peak - safe_peak(peak));
    F32 total = statistics.total * decay;
    TILERY_UNROLL
    for (int v = 0; v < kScoreVectors; ++v) {
      const F32 weights = exp2(load<F32>(scores + v * kLanes) - safe_peak(peak));
      store(scores + v * kLanes, weights);
      total += weights;
    }
    statistics = {peak, total};
    return decay;
  }

  TILERY_INLINE void add_values(const Lookahead& values, float* states, const float* weights,
                                F32 decay) const {
    const int64_t size = job_.value_dim;
    int64_t j = 0;
    for (; j + kValueSteps * kStep <= size; j += kValueSteps * kStep) {
      add_value_steps<kValueSteps, true>(values, states, weights, decay, j);
    }
    for (; j + kStep <= size; j += kStep)
      add_value_steps<1, true>(values, states, weights, decay, j);
    if (j < size) add_value_steps<1, false>(values, states, weights, decay, j);
  }

  template <int kSteps, bool kWhole>
  [[gnu::noinline]] void add_value_steps(const Lookahead& values, float* states,
                                         const float* weights, F32 decay, int64_t j) const {
    const int64_t count = kWhole ? kStep : job_.value_dim - j;
    const int64_t stride = state_stride_;
    const int64_t end = block_.keys.end - block_.start;
    F32 sums[kRows][2 * kSteps];
    for_each_register<kRows, 2 * kSteps>([&](int r, int v) TILERY_INLINE_LAMBDA {
      sums[r][v] = load<F32>(states + r * stride + j + v * kLanes) * decay[r];
    });
    for (int64_t i = block_.keys.begin - block_.start; i < end; ++i) {
      prefetch(values.later[i] + j, kSteps * kStep * sizeof(T));
      TILERY_UNROLL
      for (int step = 0; step < kSteps; ++step) {
        F32 value[2];
        load_step(values.now[i] + j + step * kStep, count, value);
        for_each_register<2, kRows>([&](int half, int r) TILERY_INLINE_LAMBDA {
          F32& sum = sums[r][2 * step + half];
          sum = multiply_add(splat<F32>(weights[i * kRows + r]), value[half], sum);
        });
      }
    }
    for_each_register<kRows, 2 * kSteps>([&](int r, int v) TILERY_INLINE_LAMBDA {
      store(states + r * stride + j + v * kLanes, sums[r][v]);
    });
  }

  void deliver_states(Range chunks, int64_t chunk) const {
    auto* folded = reinterpret_cast<float*>(scratch_ + job_.layout->folded);
    for_each_row([&](int64_t slot, int64_t query, int64_t head) {
      const Statistics& statistics = statistics_of(slot);
      const F32 total = reduce_lanes<kRows>(statistics.total, [](F32 a, F32 b) { return a + b; });
      float* state = state_of(slot);
      for (int64_t j = 0; kInterleaved && j < job_.value_dim; j += kStep) {
        const F32 even = load<F32>(state + j);
        const F32 odd = load<F32>(state + j + kLanes);
        store(state + j, zip<0>(even, odd));
        store(state + j + kLanes, zip<1>(even, odd));
      }
      state[padded(job_.value_dim)] = statistics.peak[slot % kRows];
      state[padded(job_.value_dim) + 1] = total[slot % kRows];
      deliver_state<T>(job_, state, folded + slot * state_stride_, chunks, chunk, query, head);
    });
  }

  I32 first_key_[kMaxDecodeRows / kRows] = {};  // The keys that each lane's row sees.
  I32 end_key_[kMaxDecodeRows / kRows] = {};
  const Job& job_;
  std::byte* scratch_;
  const int64_t rows_ = job_.queries.size() * job_.group;
  const int64_t slots_per_head_ = round_up(rows_, kRows);
  const int64_t slots_ = slots_per_head_ * job_.kv_heads.size();
  const int64_t query_stride_ = padded(job_.head_dim);
  const int64_t state_stride_ = row_stride(job_.value_dim);
  Block block_;
  Block next_;
};

}  // namespace tilery::TILERY_ISA
