// Prefill's block of keys and values, as words that a register tile can broadcast.
#pragma once

#include "ops/attention/cpu/states.hpp"
#include "simd/gemm.hpp"

namespace tilery::TILERY_ISA {

// A register tile is kTileRows keys, or value elements, by a strip of rows.
inline constexpr int kStripVectors = 3;
inline constexpr int64_t kStrip = int64_t{kStripVectors} * kLanes;
inline constexpr int kTileRows = kRegisters / 4;  // Three quarters of the registers hold sums.
inline constexpr int64_t kKeysPerWord = kHasPairDot ? 2 : 1;

// A vector of words, with a lane for each element in them.
using ElementBits = std::conditional_t<kHasPairDot, U16, U32>;

TILERY_INLINE Range whole_tiles(Range keys) {
  return {round_down(keys.begin, kTileRows), round_up(keys.end, kTileRows)};
}

class KeyBlock {
 public:
  KeyBlock(const Job& job, std::byte* scratch)
      : job_(job),
        key_words_(reinterpret_cast<float*>(scratch + job.layout->keys)),
        value_words_(reinterpret_cast<float*>(scratch + job.layout->values)) {}

  void move_to(int64_t head, int64_t start, Range keys, Range next_keys) {
    head_ = head;
    start_ = start;
    keys_ = keys;
    loaded_ = scanned_ = false;
    ahead_ = KeyWalk(job_, next_keys.begin);
    keys_ahead_ = next_keys.size();
    prefetching_ = false;
  }

  // Left until some row needs it, since a mask may hide the whole block.
  void load_once() {
    if (!loaded_) with_cache_type(job_, [&]<class T>(T) { convert<T>(); });
    loaded_ = true;
  }

  Range keys() const { return keys_; }
  int64_t key_stride() const { return key_stride_; }
  float* key_row(int64_t key) const { return key_words_ + (key - start_) * key_stride_; }

  // Values lie as [vector of elements][key][lane], so that a tile reads straight through.
  float* value_tile(int64_t key, int64_t element) const {
    return value_words_ + element / kLanes * value_stride_ +
           (key - start_) / kKeysPerWord * kLanes + element % kLanes;
  }

  // Of a block that has been loaded.
  bool values_are_finite() {
    if (!scanned_) finite_ = scan_values();
    scanned_ = true;
    return finite_;
  }

  void start_prefetching() { prefetching_ = true; }

  // Called between register tiles, so that the next block arrives a little at a time.
  TILERY_INLINE void prefetch_a_key() {
    if (!prefetching_ || keys_ahead_-- <= 0) return;
    const Place place = ahead_.next();
    prefetch(job_.k.at<void>(place, head_), job_.head_dim * element_bytes_);
    prefetch(job_.v.at<void>(place, head_), job_.value_dim * element_bytes_);
  }

 private:
  // One row of K or V. What it gives is exact in the words' type.
  template <class T>
  struct Source {
    const T* row;
    float scale;

    TILERY_INLINE F32 floats(int64_t at, int64_t size) const {
      const F32 values = load_floats(row + at, size - at);
      if constexpr (!std::is_same_v<T, int8_t>) return values;
      if constexpr (!kHasPairDot) return values * scale;
      BFloat16 rounded[kLanes];
      store_floats(rounded, values * scale);
      return load_floats(rounded);
    }
  };

  template <class T>
  TILERY_INLINE Source<T> source(const Rows& rows, const Rows& scales, Place place) const {
    return {rows.at<T>(place, head_),
            std::is_same_v<T, int8_t> ? *scales.at<float>(place, head_) : 1};
  }

  [[gnu::noinline]] bool scan_values() const {
    const auto exponent = bits_as<ElementBits>(splat<U32>(kHasPairDot ? 0x7f807f80U : 0x7f800000U));
    const Range tiles = whole_tiles(keys_);
    U8 found{};
    for (int64_t j = 0; j < job_.value_dim; j += kLanes) {
      for (const float* at = value_tile(tiles.begin, j); at < value_tile(tiles.end, j);
           at += kLanes) {
        found |= bits_as<U8>((load<ElementBits>(at) & exponent) == exponent);
      }
    }
    return nonzero_bytes(found) == 0;
  }

  // Keys that only fill out a tile become zeros: what memory holds there may be NaN.
  template <class T>
  [[gnu::noinline]] void convert() const {
    KeyWalk walk(job_, keys_.begin);
    const Range tiles = whole_tiles(keys_);
    for (int64_t key = tiles.begin; key < tiles.end; ++key) {
      if (keys_.contains(key)) {
        const Place place = walk.next();
        put_key(key_row(key), source<T>(job_.k, job_.k_scale, place));
        const Source<T> value = source<T>(job_.v, job_.v_scale, place);
        put_value(key, [&](int64_t at, int64_t size) { return value.floats(at, size); });
      } else {
        std::memset(key_row(key), 0, key_stride_ * sizeof(float));
        put_value(key, [](int64_t, int64_t) { return F32{}; });
      }
    }
  }

  template <class T>
  TILERY_INLINE void put_key(float* to, Source<T> key) const {
    const int64_t size = job_.head_dim;
    if constexpr (std::is_same_v<T, int8_t>) {
      using Element = std::conditional_t<kHasPairDot, BFloat16, float>;
      for (int64_t d = 0; d < size; d += kLanes) {
        store_floats(reinterpret_cast<Element*>(to) + d, key.floats(d, size));
      }
    } else {
      copy_as_words(to, key.row, size);
    }
  }

  template <class Read>
  TILERY_INLINE void put_value(int64_t key, const Read& read) const {
    const int64_t size = job_.value_dim;
    const int64_t stride = value_stride_;
    float* to = value_tile(key, 0);
    for (int64_t j = 0; j < size; j += kLanes, to += stride) {
      U32 words = bits_as<U32>(read(j, size));
      // The summed axis is now the key, so a pair holds one element of each of two keys.
      if constexpr (kHasPairDot) words = key % 2 == 0 ? words >> 16 : words | load<U32>(to);
      store(to, words);
    }
  }

  const Job& job_;
  float* key_words_;
  float* value_words_;
  const int64_t key_stride_ = row_stride(job_.head_dim);
  // One line more than the keys take, so that the stores of a row fall in different cache sets.
  const int64_t value_stride_ = (job_.layout->key_block + 1) * kLanes;
  const int64_t element_bytes_ = size_of(job_.cache_dtype);

  int64_t head_ = 0;
  int64_t start_ = 0;
  Range keys_;
  bool loaded_ = false;
  bool scanned_ = false;
  bool finite_ = true;
  KeyWalk ahead_{job_, 0};
  int64_t keys_ahead_ = 0;
  bool prefetching_ = false;
};

}  // namespace tilery::TILERY_ISA
