// Decode's walk through the cache: the block of keys in hand, and what to prefetch.
//
// Memory is fastest when read as several streams, each in address order. Striding through one head
// at a time is slower, because the hardware prefetches past the end of each page. So a
// block is cut into stretches, and its *places* take a key from each stretch in turn. A *batch* of
// places is read for all of the tile's heads, which lie side by side, before the next.
#pragma once

#include "ops/attention/cpu/states.hpp"

namespace tilery::TILERY_ISA {

inline constexpr int kStretches = 8;

// Counted from the start of the block.
template <class Index>
TILERY_INLINE constexpr Index key_at(Index place) {
  return place % kStretches * (kDecodeKeys / kStretches) + place / kStretches;
}

TILERY_INLINE constexpr int place_of_key(int key) {
  return key % (kDecodeKeys / kStretches) * kStretches + key / (kDecodeKeys / kStretches);
}

// One head's rows of K or V in a batch, and the rows to prefetch while they are read.
struct HeadRows {
  const std::byte* const* tokens;
  const std::byte* const* later_tokens;
  int64_t offset;

  template <class T>
  TILERY_INLINE const T* now(int64_t i) const {
    return reinterpret_cast<const T*>(tokens[i] + offset);
  }

  template <class T>
  TILERY_INLINE const T* later(int64_t i) const {
    return reinterpret_cast<const T*>(later_tokens[i] + offset);
  }

  static constexpr bool kStaged = false;
};

// The same rows, once they have been copied side by side and padded to whole steps.
struct StagedRows {
  const std::byte* first;
  int64_t stride;

  template <class T>
  TILERY_INLINE const T* now(int64_t i) const {
    return reinterpret_cast<const T*>(first + i * stride);
  }

  template <class T>
  TILERY_INLINE const T* later(int64_t /*i*/) const {
    return nullptr;
  }

  static constexpr bool kStaged = true;
};

class KeyStream {
 public:
  static constexpr int kRowsOfBlock = 2 * kDecodeKeys;

  // Places outside `keys` point at a key inside. Their scores are computed, then hidden.
  struct Block {
    int64_t start = 0;
    Range keys;
    uint32_t masked = 0;  // A bit for each key that the explicit mask hides from some row.
    const std::byte* rows[kRowsOfBlock] = {};  // K's, then V's; each for KV head 0.
    const std::byte* k_scale[kDecodeKeys] = {};
    const std::byte* v_scale[kDecodeKeys] = {};

    // A bit for each of `some` that is one of `keys`.
    TILERY_INLINE uint32_t bits_of(Range some) const {
      const Range inside = keys.intersect(some);
      return inside.empty() ? 0 : ~0U >> (kDecodeKeys - inside.size()) << (inside.begin - start);
    }
  };

  KeyStream(const Job& job, const std::byte* zeros) : job_(job), zeros_(zeros) {
    find_block(round_down(job.keys.begin, kDecodeKeys), *next_);
  }

  // Moves on to the next block, if that starts before `end`.
  [[gnu::noinline]] bool advance(int64_t end) {
    if (next_->start >= lesser(end, job_.keys.end)) return false;
    Block* done = now_;
    now_ = next_;
    next_ = done;
    find_block(now_->start + kDecodeKeys, *next_);
    shown_ = now_->bits_of(now_->keys);
    row_ahead_ = next_->keys.empty() ? kRowsOfBlock : 0;
    head_ahead_ = job_.kv_heads.begin;
    const Block& later = next_->keys.empty() ? *now_ : *next_;
    // NOLINTBEGIN(bugprone-multi-level-implicit-pointer-conversion): the pointers are the data.
    std::memcpy(later_, now_->rows + lead_, (kRowsOfBlock - lead_) * sizeof(void*));
    std::memcpy(later_ + kRowsOfBlock - lead_, later.rows, lead_ * sizeof(void*));
    // NOLINTEND(bugprone-multi-level-implicit-pointer-conversion)
    return true;
  }

  const Block& block() const { return *now_; }

  TILERY_INLINE HeadRows keys(int64_t first, int64_t head) const {
    return {now_->rows + first, later_ + first, head * job_.k.head_stride};
  }
  TILERY_INLINE HeadRows values(int64_t first, int64_t head) {
    const int64_t offset = head * job_.v.head_stride;
    if (shown_ != ~0U) return {values_or_zeros(offset) + first, later_, 0};
    return {now_->rows + kDecodeKeys + first, later_ + kDecodeKeys + first, offset};
  }

  // For a kernel that stages its rows: asks for some more of the next block, a head's row each.
  TILERY_INLINE void prefetch_next(int64_t rows) {
    for (; rows > 0 && row_ahead_ < kRowsOfBlock; --rows) {
      const bool is_key = row_ahead_ < kDecodeKeys;
      prefetch(next_->rows[row_ahead_] + head_ahead_ * (is_key ? job_.k : job_.v).head_stride,
               (is_key ? job_.head_dim : job_.value_dim) * element_bytes_);
      if (++head_ahead_ < job_.kv_heads.end) continue;
      head_ahead_ = job_.kv_heads.begin;
      ++row_ahead_;
    }
  }

  // Until the next block, the other keys' values read as zeros.
  void show_only(uint32_t keys) { shown_ = keys; }

  // Of some keys of the block, for all of the tile's heads. T is not int8.
  template <class T>
  [[gnu::noinline]] bool values_are_finite(uint32_t keys) const {
    F32 largest{};
    for (; keys != 0; keys &= keys - 1) {
      const std::byte* row = now_->rows[kDecodeKeys + place_of_key(__builtin_ctz(keys))];
      for (int64_t head = job_.kv_heads.begin; head < job_.kv_heads.end; ++head) {
        const auto* values = reinterpret_cast<const T*>(row + head * job_.v.head_stride);
        for (int64_t j = 0; j < job_.value_dim; j += kLanes) {
          largest = larger_magnitude(abs(load_floats(values + j, job_.value_dim - j)), largest);
        }
      }
    }
    return nonzero_bytes(~bits_as<U8>(largest < kInfinity)) == 0;
  }

 private:
  // How many rows the prefetches run ahead. Where K and V differ, each must prefetch its own kind.
  static int64_t lead_for(const Job& job) {
    constexpr int64_t kLeadBytes = 16 << 10;
    if (job.head_dim != job.value_dim || job.k.head_stride != job.v.head_stride)
      return kRowsOfBlock;
    const int64_t token_bytes = job.kv_heads.size() * job.head_dim * size_of(job.cache_dtype);
    const bool is_one_run = token_bytes == job.k.token_stride && token_bytes >= 2048;
    if (is_one_run && job.layout->follows_long_streams) return 0;
    return lesser(round_up(ceil_div(kLeadBytes, token_bytes), kStretches), kRowsOfBlock);
  }

  // A weight of zero would make NaN of an infinite value.
  [[gnu::noinline]] const std::byte* const* values_or_zeros(int64_t offset) {
    for (int place = 0; place < kDecodeKeys; ++place) {
      const bool shown = (shown_ >> key_at(place) & 1) != 0;
      ragged_[place] = shown ? now_->rows[kDecodeKeys + place] + offset : zeros_;
    }
    return ragged_;
  }

  // Passes over blocks that the mask hides from every row.
  void find_block(int64_t start, Block& block) {
    for (block.start = start;; block.start += kDecodeKeys) {
      block.keys = job_.keys.intersect({block.start, block.start + kDecodeKeys});
      if (block.keys.empty()) return;
      if (!job_.scores.mask || read_mask(block)) break;
    }
    if (block.start != start) walk_ = KeyWalk(job_, block.start);
    KeyWalk walk = walk_;
    Place place = walk.next();
    for (int step = 0; step < kDecodeKeys; ++step) {
      const int64_t key = block.start + step;
      if (key > block.keys.begin && key < block.keys.end) place = walk.next();
      const int i = place_of_key(step);
      block.rows[i] = job_.k.at<std::byte>(place, 0);
      block.rows[kDecodeKeys + i] = job_.v.at<std::byte>(place, 0);
      if (job_.k_scale.data == nullptr) continue;
      block.k_scale[i] = job_.k_scale.at<std::byte>(place, 0);
      block.v_scale[i] = job_.v_scale.at<std::byte>(place, 0);
      prefetch(job_.k_scale.at<float>(place, job_.kv_heads.begin), 1);
      prefetch(job_.v_scale.at<float>(place, job_.kv_heads.begin), 1);
    }
    walk_ = walk;
    for (int stretch = 0; lead_ == 0 && stretch < kStretches; ++stretch) {
      prefetch(block.rows[stretch], 4 * kLineBytes);  // Enough for the core to notice a stream.
      prefetch(block.rows[kDecodeKeys + stretch], 4 * kLineBytes);
    }
  }

  // Returns whether any row may see any key.
  bool read_mask(Block& block) const {
    const int64_t first_head = job_.kv_heads.begin * job_.group;
    const int64_t end_head =
        job_.scores.mask.head_stride == 0 ? first_head + 1 : job_.kv_heads.end * job_.group;
    uint32_t by_any = 0;
    uint32_t by_all = ~0U;
    for (int64_t head = first_head; head < end_head; ++head) {
      for (int64_t query = job_.queries.begin; query < job_.queries.end; ++query) {
        const uint32_t bits = mask_bits(job_, job_.mask_row(query, head), block.start, block.keys);
        by_any |= bits;
        by_all &= bits;
      }
    }
    block.masked = block.bits_of(block.keys) & ~by_all;
    return by_any != 0;
  }

  const Job& job_;
  const std::byte* zeros_;  // A row of them.
  uint32_t shown_ = 0;
  const std::byte* ragged_[kDecodeKeys] = {};
  const int64_t lead_ = lead_for(job_);
  const std::byte* later_[kRowsOfBlock] = {};
  const int64_t element_bytes_ = size_of(job_.cache_dtype);
  int64_t row_ahead_ = 0;
  int64_t head_ahead_ = 0;
  KeyWalk walk_{job_, job_.keys.begin};
  Block blocks_[2];
  Block* now_ = blocks_;
  Block* next_ = blocks_ + 1;
};

}  // namespace tilery::TILERY_ISA
