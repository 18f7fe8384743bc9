// Decode's two products, for kRows rows and one batch of keys. K and V are read in place, a step of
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
TILERY_INLINE void for_each_piece(int64_t size, const Visit& visit) {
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
  static_assert(kStretches % kKeys == 0);
  constexpr int kStepsPerLine = ceil_div(kLineBytes, kStep * sizeof(T));
  for (int first = 0; first < kStretches; first += kKeys) {
    const T* now[kKeys];
    const T* later[kKeys];
    TILERY_UNROLL
    for (int i = 0; i < kKeys; ++i) {
      now[i] = keys.now<T>(first + i);
      later[i] = keys.later<T>(first + i);
    }
    Dot dots[kLanes] = {};
    for_each_piece<kStepsPerLine>(
        size, [&]<int kSteps>(int64_t d, int64_t count) TILERY_INLINE_LAMBDA {
          for_each_register<kSteps, kKeys>([&](int step, int i) TILERY_INLINE_LAMBDA {
            if (step == 0) prefetch(later[i] + d, kSteps * kStep * sizeof(T));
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
  static constexpr int kValueBatch = kStretches;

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

  TILERY_INLINE static void compute_scores(const HeadRows& keys, const float* queries, int64_t size,
                                           F32 scale, float* scores) {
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

  // Readies a block's weights for add_values(), in place.
  TILERY_INLINE static void prepare_weights(float* /*weights*/) {}

  // Adds the batch that begins at place `first`.
  TILERY_INLINE static void add_values(const HeadRows& values, int64_t size, const float* weights,
                                       int64_t first, float* stored) {
    weights += first * kRows;
    for_each_piece<kValueSteps<kRows>>(
        size, [&]<int kSteps>(int64_t j, int64_t count) TILERY_INLINE_LAMBDA {
          F32 sums[kRows][2 * kSteps];
          for_each_register<kRows, 2 * kSteps>([&](int r, int v) TILERY_INLINE_LAMBDA {
            sums[r][v] = load<F32>(sum_at<kRows>(stored + j * kRows, r, v));
          });
          for (int64_t i = 0; i < kValueBatch; ++i) {
            prefetch(values.later<T>(i) + j, kSteps * kStep * sizeof(T));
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

}  // namespace tilery::TILERY_ISA
