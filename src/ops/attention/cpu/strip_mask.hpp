// The explicit mask over one strip of rows and one block of keys, as bits.
#pragma once

#include "ops/attention/cpu/key_block.hpp"

namespace tilery::TILERY_ISA {

class StripMask {
 public:
  // Returns the least range that holds every one of `keys` that some row may see.
  Range read(const Job& job, const uint8_t* const* rows, Range keys) {
    Range seen{keys.end, keys.begin};
    hides_any_ = false;
    if (keys.empty()) return keys;
    start_ = round_down(keys.begin, kWordKeys);
    for (int64_t first = start_; first < keys.end; first += kWordKeys) {
      const Range some = keys.intersect({first, first + kWordKeys});
      uint32_t* words = bits_[(first - start_) / kWordKeys];
      uint32_t by_any = 0;
      uint32_t by_all = ~0U;
      uint32_t bits = 0;
      for (int64_t r = 0; r < kStrip; ++r) {
        // The heads of a query usually share its mask.
        if (r == 0 || rows[r] != rows[r - 1]) bits = mask_bits(job, rows[r], first, some);
        words[r] = bits;
        by_any |= bits;
        by_all &= bits;
      }
      hides_any_ |= __builtin_popcount(by_all) != some.size();
      if (by_any == 0) continue;
      seen.begin = lesser(seen.begin, first + __builtin_ctz(by_any));
      seen.end = first + kWordKeys - __builtin_clz(by_any);
    }
    return seen;
  }

  bool hides_any() const { return hides_any_; }

  // `scores` is [key][kStrip].
  void hide(Range keys, int vectors, float* scores) const {
    for (int64_t key = keys.begin; key < keys.end; ++key, scores += kStrip) {
      const uint32_t* words = bits_[(key - start_) / kWordKeys];
      const uint32_t bit = 1U << (key % kWordKeys);
      for (int64_t lane = 0; lane < int64_t{vectors} * kLanes; lane += kLanes) {
        store(scores + lane,
              (load<U32>(words + lane) & bit) != 0 ? load<F32>(scores + lane) : -kInfinity);
      }
    }
  }

 private:
  static constexpr int64_t kWordKeys = 32;

  uint32_t bits_[kMaxPrefillKeys / kWordKeys][kStrip] = {};
  int64_t start_ = 0;
  bool hides_any_ = false;
};

}  // namespace tilery::TILERY_ISA
