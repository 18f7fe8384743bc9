// A stable radix sort of keys.
#pragma once

#include <bit>
#include <numeric>
#include <vector>

#include "base/allow_interrupt.hpp"
#include "base/memory.hpp"
#include "ops/sparse_conv3d/problem.hpp"

namespace tilery::ops::sparse_conv3d {

// A key and its index travel as one word, which is 64 bits where they fit.
class KeySort {
 public:
  // For up to `most` keys below 2^bits.
  KeySort(int64_t most, int bits)
      : index_bits_(static_cast<int>(std::bit_width(static_cast<uint64_t>(most)))),
        bits_(bits),
        most_(most) {}

  int64_t scratch_bytes() const { return saturating_product(most_, is_wide() ? 32 : 16); }

  // Calls visit(key, index) in order. `visit` may overwrite the keys that it has been given.
  template <class Visit>
  void run(const int64_t* keys, int64_t count, std::byte* scratch, Visit visit) const {
    if (std::is_sorted(keys, keys + count)) {
      for (int64_t i = 0; i < count; ++i) visit(keys[i], i);
    } else if (is_wide()) {
      run_on(keys, count, reinterpret_cast<__uint128_t*>(scratch), visit);
    } else {
      run_on(keys, count, reinterpret_cast<uint64_t*>(scratch), visit);
    }
  }

 private:
  bool is_wide() const { return bits_ + index_bits_ > 64; }

  template <class Word, class Visit>
  void run_on(const int64_t* keys, int64_t count, Word* words, Visit& visit) const {
    // A pass writes to as many places at once as a digit has values; more would thrash the caches.
    const int64_t passes =
        ceil_div(bits_, clamp(std::bit_width(static_cast<uint64_t>(count)), 4, 11));
    const int64_t width = ceil_div(bits_, passes);
    const uint64_t mask = (uint64_t{1} << width) - 1;
    const int bits = bits_;
    // The key lies in the low bits. Each pass counts the next one's digits.
    const auto key_mask = (uint64_t{1} << bits) - 1;
    std::vector<int64_t> tables(2 * (mask + 1));
    int64_t* places = tables.data();
    int64_t* counts = places + mask + 1;
    Word* spare = words + count;
    for (int64_t i = 0; i < count; ++i) ++counts[keys[i] & mask];
    for (int64_t shift = 0; shift < bits; shift += width) {
      std::exclusive_scan(counts, counts + mask + 1, places, int64_t{0});
      std::fill_n(counts, mask + 1, 0);
      const bool last = shift + width >= bits;
      const auto scatter = [&](const auto& word_at) {
        in_interruptible_pieces({0, count}, sizeof(Word), [=](Range piece) {
          for (int64_t i = piece.begin; i < piece.end; ++i) {
            const Word word = word_at(i);
            const uint64_t digits = (static_cast<uint64_t>(word) & key_mask) >> shift;
            spare[places[digits & mask]++] = word;
            if (!last) ++counts[digits >> width & mask];
          }
        });
      };
      if (shift == 0) {
        scatter(
            [=](int64_t i) { return static_cast<Word>(i) << bits | static_cast<Word>(keys[i]); });
      } else {
        scatter([=](int64_t i) { return words[i]; });
      }
      std::swap(words, spare);
    }
    for (int64_t i = 0; i < count; ++i) {
      visit(static_cast<int64_t>(words[i] & key_mask), static_cast<int64_t>(words[i] >> bits));
    }
  }

  int index_bits_;
  int bits_;
  int64_t most_;
};

}  // namespace tilery::ops::sparse_conv3d
