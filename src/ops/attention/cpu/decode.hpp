// Attention with a head's elements along the lanes. K and V pass by once, a block of keys at a
// time, for as many of the tile's heads and rows as stay in L2.
//
// For a few rows the cost is reading the cache, and each group multiplies it in place. For more,
// kStaged widens one head's block into L1 first, and all of its groups use that.
#pragma once

#include "ops/attention/cpu/decode_rows.hpp"

namespace tilery::TILERY_ISA {

template <class Products, int kRows, bool kStaged>
class DecodePass {
 public:
  // `part` is `job`, narrowed to the pass's heads and queries, and to the keys that those need.
  DecodePass(const Job& job, const Job& part, Range rows, std::byte* scratch)
      : job_(part), scratch_(scratch), rows_(job, scratch, part.kv_heads, rows) {}

  void run() {
    std::memset(zeros_, 0, padded(job_.value_dim) * sizeof(float));
    const Range chunks = job_.chunks.chunks_of(job_.keys);
    for (int64_t chunk = chunks.begin; chunk < chunks.end; ++chunk) {
      allow_interrupt();
      rows_.clear_states();
      const int64_t end = job_.chunks.first_key_of(chunk + 1);
      while (stream_.advance(end)) attend_block(stream_.block());
      rows_.deliver_states(chunks, chunk);
    }
  }

 private:
  using Block = KeyStream::Block;
  using Element = typename Products::Element;
  using Staged = typename Products::Staged;

  void attend_block(const Block& block) {
    const uint32_t seen_by_all = block.bits_of(seen_by_all_) & ~block.masked;
    const uint32_t hidden = block.bits_of(block.keys) & ~seen_by_all;
    bool finite = true;
    if constexpr (!DecodeRows<Products, kRows>::kScaled) {
      finite = hidden == 0 || stream_.template values_are_finite<Element>(hidden);
    }
    if (kStaged && finite) {
      if constexpr (kStaged) attend_staged(block);
      return;
    }
    for (int first = 0; first < kDecodeKeys; first += kStretches) score_batch(first);
    weigh(block, seen_by_all == ~0U && !job_.scores.are_biased());
    if (!finite) return add_row_by_row(block);
    for (int first = 0; first < kDecodeKeys; first += Products::kValueBatch) {
      add_batch(first, job_.kv_heads, rows_.slots_per_head(), rows_.scores_of(0), rows_.sums_of(0));
    }
  }

  // Calls visit(KV head, slot) for each group, with slots counted from `heads`.
  template <class Visit>
  TILERY_INLINE static void for_each_group(Range heads, int64_t slots, const Visit& visit) {
    int64_t slot = 0;
    for (int64_t head = heads.begin; head < heads.end; ++head) {
      for (const int64_t end = slot + slots; slot < end; slot += kRows) visit(head, slot);
    }
  }

  [[gnu::noinline]] void score_batch(int64_t first) const {
    const float* queries = rows_.query_of(0);
    float* scores = rows_.scores_of(0) + first * kRows;
    const int64_t size = job_.head_dim;
    for_each_group(job_.kv_heads, rows_.slots_per_head(),
                   [&](int64_t head, int64_t slot) TILERY_INLINE_LAMBDA {
                     dot_keys<Products, kRows>(stream_.keys(first, head),
                                               queries + slot * padded(size), size,
                                               rows_.scale_of(slot), scores + slot * kDecodeKeys);
                   });
  }

  [[gnu::noinline]] void weigh(const Block& block, bool plain) const {
    for_each_group(job_.kv_heads, rows_.slots_per_head(),
                   [&](int64_t head, int64_t slot)
                       TILERY_INLINE_LAMBDA { rows_.weigh(block, head, slot, plain); });
  }

  [[gnu::noinline]] void add_batch(int64_t first, Range heads, int64_t slots, const float* weights,
                                   float* sums) {
    const int64_t size = job_.value_dim;
    for_each_group(heads, slots, [&](int64_t head, int64_t slot) TILERY_INLINE_LAMBDA {
      Products::template add_values<Products::kValueBatch>(stream_.values(first, head), size,
                                                           weights + slot * kDecodeKeys, first,
                                                           sums + slot * padded(size));
    });
  }

  // A weight of zero does not cancel a value that is not finite. So each row has a turn on a copy
  // of its group's sums, in which the keys that it cannot see are zeros.
  [[gnu::cold]] void add_row_by_row(const Block& block) {
    float* copy = reinterpret_cast<float*>(zeros_) + row_stride(job_.value_dim);
    rows_.for_each_row([&](int64_t slot, int64_t query, int64_t head) {
      uint32_t seen = block.bits_of(job_.keys_seen_by({query, query + 1}));
      if (block.masked != 0) {
        seen &= mask_bits(job_, job_.mask_row(query, head), block.start, block.keys);
      }
      stream_.show_only(seen);
      const int64_t group = round_down(slot, kRows);
      const int64_t kv_head = head / job_.group;
      std::memcpy(copy, rows_.sums_of(group), kRows * padded(job_.value_dim) * sizeof(float));
      for (int first = 0; first < kDecodeKeys; first += Products::kValueBatch) {
        add_batch(first, {kv_head, kv_head + 1}, kRows, rows_.scores_of(group), copy);
      }
      const float* own = copy + slot % kRows * kStep;
      for (int64_t j = 0; j < job_.value_dim; j += kStep) {
        std::memcpy(rows_.sums_of(slot) + j * kRows, own + j * kRows, kStep * sizeof(float));
      }
    });
  }

  void attend_staged(const Block& block) {
    // A group that sees nothing of the block would change no bit.
    Range slots{0, rows_.slots_per_head()};
    const auto is_blind = [&](int64_t slot) {
      return rows_.keys_seen_by_any(slot).intersect(block.keys).empty();
    };
    while (!slots.empty() && is_blind(slots.begin)) slots.begin += kRows;
    while (!slots.empty() && is_blind(slots.end - kRows)) slots.end -= kRows;
    if (slots.empty()) return;
    // The next block arrives a little at a time: there are five turns for each group.
    rows_ahead_ = ceil_div(KeyStream::kRowsOfBlock * kRows, 5 * slots.size());
    for (int64_t head = job_.kv_heads.begin; head < job_.kv_heads.end; ++head) {
      score_staged(stage(stream_.keys(0, head), job_.head_dim), slots);
      add_staged(block, stage(stream_.values(0, head), job_.value_dim), head, slots);
      slots = {slots.begin + rows_.slots_per_head(), slots.end + rows_.slots_per_head()};
    }
  }

  // K and V take turns in one buffer, since both would fill L1.
  [[gnu::noinline]] StagedRows stage(const HeadRows rows, int64_t size) const {
    std::byte* const first = scratch_ + job_.layout->staged;
    std::byte* to = first;
    for (int place = 0; place < kDecodeKeys; ++place) {
      const auto* row = rows.now<Element>(place);
      for_each_piece<4, HeadRows>(size, [&]<int kSteps>(int64_t d,
                                                        int64_t count) TILERY_INLINE_LAMBDA {
        for_each_register<kSteps, Products::kParts>([&](int step, int part) TILERY_INLINE_LAMBDA {
          store(to, Products::load_part(row + d + step * kStep, count, part));
          to += kVectorBytes;
        });
      });
    }
    return {first, ceil_div(size, kStep) * Products::kParts * kVectorBytes};
  }

  [[gnu::noinline]] void score_staged(const StagedRows keys, Range slots) {
    const int64_t size = job_.head_dim;
    for (int64_t slot = slots.begin; slot < slots.end; slot += kRows) {
      const float* queries = rows_.query_of(slot);
      float* scores = rows_.scores_of(slot);
      for (int64_t first = 0; first < kDecodeKeys; first += kStretches) {
        stream_.prefetch_next(rows_ahead_);
        dot_keys<Staged, kRows>(StagedRows{keys.now<std::byte>(first), keys.stride}, queries, size,
                                rows_.scale_of(slot), scores + first * kRows);
      }
    }
  }

  [[gnu::noinline]] void add_staged(const Block& block, const StagedRows values, int64_t head,
                                    Range slots) {
    const bool plain = block.masked == 0 && !job_.scores.are_biased();
    for (int64_t slot = slots.begin; slot < slots.end; slot += kRows) {
      rows_.weigh(block, head, slot, plain && block.bits_of(rows_.keys_seen_by_all(slot)) == ~0U);
    }
    const int64_t size = job_.value_dim;
    for (int64_t slot = slots.begin; slot < slots.end; slot += kRows) {
      stream_.prefetch_next(rows_ahead_);
      Staged::template add_values<kDecodeKeys>(values, size, rows_.scores_of(slot), 0,
                                               rows_.sums_of(slot));
    }
  }

  const Job& job_;
  std::byte* scratch_;
  const DecodeRows<Products, kRows> rows_;
  const Range seen_by_all_{job_.queries.end - 1 + job_.low, job_.queries.begin + job_.high + 1};
  // Decode needs only the first of the states. Zeros follow it, and then room for a group's sums.
  static_assert(2 + kRows <= kWidestLanes);
  std::byte* zeros_ = scratch_ + job_.layout->states + row_stride(job_.value_dim) * sizeof(float);
  KeyStream stream_{job_, zeros_};
  int64_t rows_ahead_ = 0;
};

// In equal passes, because a thin last one would pay for a whole walk through the keys.
template <class Products, int kRows, bool kStaged>
void decode(const Job& job, std::byte* scratch) {
  const auto even_part = [](int64_t all, int64_t most) {
    return ceil_div(all, ceil_div(all, most));
  };
  const int64_t all_rows = job.queries.size() * job.group;
  int64_t rows = all_rows;
  int64_t heads = job.kv_heads.size();
  if constexpr (kStaged) {
    rows = round_up(even_part(all_rows, job.layout->slots), kRows);
    heads = even_part(heads, job.layout->slots / rows);
  }
  // Where each head's keys lie together, as in transformers, one head is the longest stream.
  if (job.k.head_stride > job.k.token_stride) heads = 1;
  Job part = job;
  for (int64_t head = job.kv_heads.begin; head < job.kv_heads.end; head += heads) {
    for (int64_t row = 0; row < all_rows; row += rows) {
      const Range some{row, lesser(row + rows, all_rows)};
      part.kv_heads = job.kv_heads.intersect({head, head + heads});
      part.queries = {job.queries.begin + some.begin / job.group,
                      job.queries.begin + ceil_div(some.end, job.group)};
      // A merge reads every row's state of every chunk in the tile.
      part.keys = job.partial != nullptr ? job.keys : job.keys_seen_by(part.queries);
      DecodePass<Products, kRows, kStaged>(job, part, some, scratch).run();
    }
  }
}

}  // namespace tilery::TILERY_ISA
