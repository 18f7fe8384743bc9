// Decode's walk through the cache: the block of keys in hand, and the one to prefetch.
//
// The heads of a token lie side by side in memory, so a block is taken for all of the tile's heads
// together. Meanwhile the next block is prefetched, since hardware prefetchers cannot
// guess the next page.
#pragma once

#include "ops/attention/cpu/states.hpp"

namespace tilery::TILERY_ISA {

// One head's rows of K or V in a block, and the rows to prefetch while they are read.
struct HeadRows {
  const std::byte* const* tokens;
  int64_t offset;
  const std::byte* const* later;

  template <class T>
  TILERY_INLINE const T* now(int64_t place) const {
    return reinterpret_cast<const T*>(tokens[place] + offset);
  }
};

class KeyStream {
 public:
  // Places outside `keys` point at a key inside. Their scores are computed, then hidden.
  struct Block {
    int64_t start = 0;
    Range keys;
    bool masked = false;                   // The explicit mask hides some of its pairs.
    const std::byte* k[kDecodeKeys] = {};  // Each for KV head 0.
    const std::byte* v[kDecodeKeys] = {};
    const std::byte* k_scale[kDecodeKeys] = {};
    const std::byte* v_scale[kDecodeKeys] = {};
  };

  KeyStream(const Job& job, std::byte* scratch)
      : job_(job),
        later_k_(reinterpret_cast<const std::byte**>(scratch + job.layout->lookahead)),
        later_v_(later_k_ + kDecodeKeys * job.kv_heads.size()) {
    find_block(round_down(job.keys.begin, kDecodeKeys), *next_);
  }

  // Moves on to the next block, if that starts before `end`.
  [[gnu::noinline]] bool advance(int64_t end) {
    if (next_->start >= lesser(end, job_.keys.end)) return false;
    Block* done = now_;
    now_ = next_;
    next_ = done;
    find_block(now_->start + kDecodeKeys, *next_);
    const Block& later = next_->keys.empty() ? *now_ : *next_;
    list_rows(later.k, job_.k.head_step, later_k_);
    list_rows(later.v, job_.v.head_step, later_v_);
    return true;
  }

  const Block& block() const { return *now_; }

  HeadRows keys(int64_t head) const {
    return {now_->k, head * job_.k.head_step,
            later_k_ + (head - job_.kv_heads.begin) * kDecodeKeys};
  }
  HeadRows values(int64_t head) const {
    return {now_->v, head * job_.v.head_step,
            later_v_ + (head - job_.kv_heads.begin) * kDecodeKeys};
  }

 private:
  // Passes over blocks that the mask hides from every row.
  void find_block(int64_t start, Block& block) {
    for (block.start = start;; block.start += kDecodeKeys) {
      block.keys = job_.keys.intersect({block.start, block.start + kDecodeKeys});
      if (block.keys.empty()) return;
      if (job_.mask.data == nullptr || read_mask(block)) break;
    }
    if (block.start != start) walk_ = KeyWalk(job_, block.start);
    KeyWalk walk = walk_;
    Place place = walk.next();
    for (int i = 0; i < kDecodeKeys; ++i) {
      const int64_t key = block.start + i;
      if (key > block.keys.begin && key < block.keys.end) place = walk.next();
      block.k[i] = job_.k.at<std::byte>(place, 0);
      block.v[i] = job_.v.at<std::byte>(place, 0);
      if (job_.k_scale.data == nullptr) continue;
      block.k_scale[i] = job_.k_scale.at<std::byte>(place, 0);
      block.v_scale[i] = job_.v_scale.at<std::byte>(place, 0);
      prefetch(job_.k_scale.at<float>(place, job_.kv_heads.begin), 1);
      prefetch(job_.v_scale.at<float>(place, job_.kv_heads.begin), 1);
    }
    walk_ = walk;
  }

  // Returns whether any row may see any key.
  bool read_mask(Block& block) const {
    const int64_t first_head = job_.kv_heads.begin * job_.group;
    const int64_t end_head =
        job_.mask.head_step == 0 ? first_head + 1 : job_.kv_heads.end * job_.group;
    uint32_t by_any = 0;
    uint32_t by_all = ~0U;
    for (int64_t head = first_head; head < end_head; ++head) {
      for (int64_t query = job_.queries.begin; query < job_.queries.end; ++query) {
        const uint32_t bits =
            mask_bits(job_, job_.mask.at<uint8_t>(query, head), block.start, block.keys);
        by_any |= bits;
        by_all &= bits;
      }
    }
    block.masked = __builtin_popcount(by_all) != block.keys.size();
    return by_any != 0;
  }

  // The block is cut into stretches, each taken in address order, and all of them in turns.
  // Memory serves several such streams about a tenth faster than one.
  void list_rows(const std::byte* const* tokens, int64_t head_step, const std::byte** to) const {
    constexpr int kStreams = 8;
    constexpr int kStretchKeys = kDecodeKeys / kStreams;
    const Range heads = job_.kv_heads;
    for (int key = 0; key < kStretchKeys; ++key) {
      const std::byte* starts[kStreams];
      TILERY_UNROLL
      for (int stream = 0; stream < kStreams; ++stream)
        starts[stream] = tokens[stream * kStretchKeys + key];
      for (int64_t head = heads.begin; head < heads.end; ++head, to += kStreams) {
        TILERY_UNROLL
        for (int stream = 0; stream < kStreams; ++stream)
          to[stream] = starts[stream] + head * head_step;
      }
    }
  }

  const Job& job_;
  const std::byte** later_k_;
  const std::byte** later_v_;
  KeyWalk walk_{job_, job_.keys.begin};
  Block blocks_[2];
  Block* now_ = blocks_;
  Block* next_ = blocks_ + 1;
};

}  // namespace tilery::TILERY_ISA
