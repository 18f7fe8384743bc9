// Decode's two products, for kRows rows and one block of keys. K and V are read in place, a step of
// elements at a time, with the elements along the lanes.
//
// Scores and weights lie as [key][row]. Queries and sums lie as [step][row][element], so that a
// kernel needs just one pointer to each.
#pragma once

#include "ops/attention/cpu/key_stream.hpp"

namespace tilery::TILERY_ISA {

inline constexpr int64_t kStep = 2 * kLanes;

// Calls visit.operator()<steps>(first element, elements in a step) to cover `size` elements.
template <int kMostSteps, class Visit>
TILERY_INLINE void for_each_span(int64_t size, const Visit& visit) {
  int64_t at = 0;
  for (; at + kMostSteps * kStep <= size; at += kMostSteps * kStep) {
    visit.template operator()<kMostSteps>(at, kStep);
  }
  for (; at < size; at += kStep) visit.template operator()<1>(at, size - at);
}

// Calls add(dots of one key, its step of elements, how many there are, those steps of the queries).
template <class T, int kRows, class Dot, class Add>
TILERY_INLINE void dot_keys(const HeadRows& keys, const float* queries, int64_t size, F32 scale,
                            float* scores, const Add& add) {
  constexpr int kKeys = kLanes / kRows;
  constexpr int kStepsPerLine = ceil_div(kLineBytes, kStep * sizeof(T));
  for (int first = 0; first < kDecodeKeys; first += kKeys) {
    const T* now[kKeys];
    const std::byte* later[kKeys];
    TILERY_UNROLL
    for (int i = 0; i < kKeys; ++i) {
      now[i] = keys.now<T>(first + i);
      later[i] = keys.later[first + i];
    }
    Dot dots[kLanes] = {};
    for_each_span<kStepsPerLine>(
        size, [&]<int kSteps>(int64_t d, int64_t count) TILERY_INLINE_LAMBDA {
          for_each_register<kSteps, kKeys>([&](int step, int i) TILERY_INLINE_LAMBDA {
            if (step == 0) prefetch(later[i] + d * sizeof(T), kSteps * kStep * sizeof(T));
            const int64_t at = d + step * kStep;
            add(dots + i * kRows, now[i] + at, count, queries + at * kRows);
          });
        });
    store(scores + first * kRows, __builtin_convertvector(sum_each(dots), F32) * scale);
  }
}

// Vector v of row r's sums, counted from the start of a step.
template <int kRows>
TILERY_INLINE float* sum_at(float* step, int r, int v) {
  return step + (v / 2 * kRows + r) * kStep + v % 2 * kLanes;
}

// Half of the registers hold sums.
template <int kRows>
inline constexpr int kValueSteps = lesser(kRegisters / 4 / kRows, 4);

// In float32, for a cache of T.
template <class T, int kRows>
struct FloatProducts {
  using Element = T;

  // bfloat16 widens in one instruction if a vector takes every other element. The order matters to
  // no product, so queries and sums keep it too.
  static constexpr bool kInterleaved = std::is_same_v<T, BFloat16>;

  // Returns what the row's dot products must be scaled by.
  static float load_query(const Job& job, const void* from, float* to) {
    const auto load_as = [&]<class Q>(Q) {
      for (int64_t d = 0; d < job.head_dim; d += kStep) {
        F32 step[2];
        load_step(static_cast<const Q*>(from) + d, job.head_dim - d, step);
        std::memcpy(to + d * kRows, step, sizeof step);
      }
    };
    if constexpr (std::is_same_v<T, int8_t>) {
      with_float_type(job.dtype, load_as);
    } else {
      load_as(T{});
    }
    return 1;
  }

  [[gnu::noinline]] static void compute_scores(const HeadRows& keys, const float* queries,
                                               int64_t size, F32 scale, float* scores) {
    dot_keys<T, kRows, F32>(
        keys, queries, size, scale, scores,
        [](F32* dots, const T* from, int64_t count, const float* query) TILERY_INLINE_LAMBDA {
          F32 key[2];
          load_step(from, count, key);
          for_each_register<2, kRows>([&](int half, int r) TILERY_INLINE_LAMBDA {
            dots[r] =
                multiply_add(key[half], load<F32>(query + r * kStep + half * kLanes), dots[r]);
          });
        });
  }

  // sums = sums * decay + weights . values, over these places in the block.
  [[gnu::noinline]] static void add_values(const HeadRows& values, Range places, int64_t size,
                                           const float* weights, const float* decay,
                                           float* stored) {
    for_each_span<kValueSteps<kRows>>(
        size, [&]<int kSteps>(int64_t j, int64_t count) TILERY_INLINE_LAMBDA {
          F32 sums[kRows][2 * kSteps];
          for_each_register<kRows, 2 * kSteps>([&](int r, int v) TILERY_INLINE_LAMBDA {
            sums[r][v] = load<F32>(sum_at<kRows>(stored + j * kRows, r, v)) * decay[r];
          });
          for (int64_t i = places.begin; i < places.end; ++i) {
            prefetch(values.later[i] + j * sizeof(T), kSteps * kStep * sizeof(T));
            const T* row = values.now<T>(i) + j;
            TILERY_UNROLL
            for (int step = 0; step < kSteps; ++step) {
              F32 value[2];
              load_step(row + step * kStep, count, value);
              for_each_register<2, kRows>([&](int half, int r) TILERY_INLINE_LAMBDA {
                F32& sum = sums[r][2 * step + half];
                sum = multiply_add(splat<F32>(weights[i * kRows + r]), value[half], sum);
              });
            }
          }
          for_each_register<kRows, 2 * kSteps>([&](int r, int v) TILERY_INLINE_LAMBDA {
            store(sum_at<kRows>(stored + j * kRows, r, v), sums[r][v]);
          });
        });
  }

  // A step of sums, with the elements back in order.
  TILERY_INLINE static void store_in_order(float* to, F32 first, F32 second) {
    store(to, kInterleaved ? zip<0>(first, second) : first);
    store(to + kLanes, kInterleaved ? zip<1>(first, second) : second);
  }

 private:
  template <class From>
  TILERY_INLINE static void load_step(const From* from, int64_t count, F32 (&step)[2]) {
    if constexpr (kInterleaved) {
      const U32 pairs = load_up_to<U32>(from, 2 * count);
      step[0] = bits_as<F32>(pairs << 16);
      step[1] = bits_as<F32>(pairs & 0xffff0000);
    } else {
      step[0] = load_floats(from, count);
      step[1] = count > kLanes ? load_floats(from + kLanes, count - kLanes) : F32{};
    }
  }
};

// In 16-bit integers, for an int8 cache and 16-bit queries: widening bytes to floats would cost
// more than the smaller cache saves. A row's query, and its weights for a block, are rounded to 15
// bits below their largest, which is far finer than the result is.
template <int kRows>
struct IntegerProducts {
  using Element = int8_t;

  static float load_query(const Job& job, const void* from, float* to) {
    float unit = 0;
    with_float_type(job.dtype, [&]<class Q>(Q) {
      const auto* query = static_cast<const Q*>(from);
      const int64_t size = job.head_dim;
      unit = unit_for(splat<F32>(largest_magnitude(query, size)))[0];
      for (int64_t d = 0; d < size; d += kLanes) {
        auto* halves = reinterpret_cast<int16_t*>(to + round_down(d, kStep) * kRows) + d % kStep;
        store(halves, narrow_to_halves(rounded(load_floats(query + d, size - d) / unit)));
      }
    });
    return unit;
  }

  [[gnu::noinline]] static void compute_scores(const HeadRows& keys, const float* queries,
                                               int64_t size, F32 scale, float* scores) {
    dot_keys<int8_t, kRows, I32>(
        keys, queries, size, scale, scores,
        [](I32* dots, const int8_t* from, int64_t count, const float* query) TILERY_INLINE_LAMBDA {
          const I16 key = load_step(from, count);
          TILERY_UNROLL
          for (int r = 0; r < kRows; ++r)
            dots[r] = add_dots(dots[r], key, load<I16>(query + r * kStep));
        });
  }

  // Bytes hold no NaN, so places outside the tile need no care: their weights are zero.
  [[gnu::noinline]] static void add_values(const HeadRows& values, Range /*places*/, int64_t size,
                                           const float* weights, const float* decay,
                                           float* stored) {
    alignas(F32) uint32_t pairs[kPairs * kRows];
    alignas(F32) float units[kLanes];
    store(units, pair_weights(weights, pairs));
    for_each_span<kValueSteps<kRows>>(
        size, [&]<int kSteps>(int64_t j, int64_t count) TILERY_INLINE_LAMBDA {
          I32 sums[kRows][2 * kSteps] = {};
          for (int64_t i = 0; i < kPairs; ++i) {
            prefetch(values.later[2 * i] + j, kSteps * kStep);
            prefetch(values.later[2 * i + 1] + j, kSteps * kStep);
            const int8_t* first = values.now<int8_t>(i) + j;
            const int8_t* second = values.now<int8_t>(i + kPairs) + j;
            TILERY_UNROLL
            for (int step = 0; step < kSteps; ++step) {
              const I16 a = load_step(first + step * kStep, count);
              const I16 b = load_step(second + step * kStep, count);
              const I16 both[2] = {zip_blocks<0>(a, b), zip_blocks<1>(a, b)};
              for_each_register<2, kRows>([&](int half, int r) TILERY_INLINE_LAMBDA {
                I32& sum = sums[r][2 * step + half];
                sum = add_dots(sum, both[half], bits_as<I16>(splat<U32>(pairs[i * kRows + r])));
              });
            }
          }
          for_each_register<kRows, 2 * kSteps>([&](int r, int v) TILERY_INLINE_LAMBDA {
            float* at = sum_at<kRows>(stored + j * kRows, r, v);
            store(at, multiply_add(load<F32>(at), splat<F32>(decay[r]),
                                   to_floats(sums[r][v]) * units[r]));
          });
        });
  }

  // zip_blocks() has dealt the elements out four at a time.
  TILERY_INLINE static void store_in_order(float* to, F32 first, F32 second) {
    store(to,
          shuffle(first, second, [](int i, int n) { return i / 4 % 2 * n + i / 8 * 4 + i % 4; }));
    store(to + kLanes, shuffle(first, second, [](int i, int n) {
            return (i + n) / 4 % 2 * n + (i + n) / 8 * 4 + i % 4;
          }));
  }

 private:
  static constexpr int kPairs = kDecodeKeys / 2;

  TILERY_INLINE static I16 load_step(const int8_t* from, int64_t count) {
    return widen_to_halves(load_up_to<LaneHalves>(from, count));
  }

  TILERY_INLINE static I32 add_dots(I32 sums, I16 a, I16 b) {
    I32 added = bits_as<I32>(dot_halves(bits_as<U32>(sums), a, b));
    keep_in_register(added);
    return added;
  }

  // A power of two, so that dividing by it is exact, and large enough that 16 bits hold the
  // quotient even when it rounds up. Not finite if `largest` is not.
  TILERY_INLINE static F32 unit_for(F32 largest) {
    const F32 power = bits_as<F32>(bits_as<U32>(largest * 1.0001F) & 0x7f800000);
    // NOLINTNEXTLINE(misc-redundant-expression): it is NaN unless `largest` is finite.
    return max(splat<F32>(0x1p-100F), power) * 0x1p-14F + (largest - largest);
  }

  TILERY_INLINE static U32 rounded(F32 values) { return bits_as<U32>(values + kRounder) & 0xffff; }

  // Puts the weights of keys i and i + kPairs in one word. Returns each row's unit.
  TILERY_INLINE static F32 pair_weights(const float* weights, uint32_t* pairs) {
    F32 largest{};
    TILERY_UNROLL
    for (int at = 0; at < kDecodeKeys * kRows; at += kLanes) {
      largest = larger_magnitude(abs(load<F32>(weights + at)), largest);
    }
    const F32 unit =
        unit_for(reduce_lanes<kRows>(largest, [](F32 a, F32 b) { return larger_magnitude(a, b); }));
    const F32 inverse = bits_as<F32>(0x7f000000 - bits_as<U32>(unit));
    TILERY_UNROLL
    for (int at = 0; at < kPairs * kRows; at += kLanes) {
      store(pairs + at, rounded(load<F32>(weights + at) * inverse) |
                            rounded(load<F32>(weights + kPairs * kRows + at) * inverse) << 16);
    }
    return unit;
  }
};

}  // namespace tilery::TILERY_ISA
