// Decode's two products, for kRows rows and some places of a block. K and V are read a step of
// elements at a time, with the elements along the lanes. Neither kRows nor staging changes the
// order in which a row's products are added.
//
// Scores and weights lie as [place][row]. Queries and sums lie as [step][row][element], so that a
// kernel needs just one pointer to each.
#pragma once

#include "ops/attention/cpu/key_stream.hpp"

namespace tilery::TILERY_ISA {

inline constexpr int64_t kStep = 2 * kLanes;

// Calls visit.operator()<steps>(first element, elements in a step) to cover `size` elements.
template <int kMostSteps, class From, class Visit>
TILERY_INLINE void for_each_piece(int64_t size, const Visit& visit) {
  int64_t at = 0;
  for (; at + kMostSteps * kStep <= size; at += kMostSteps * kStep) {
    visit.template operator()<kMostSteps>(at, kStep);
  }
  for (; at < size; at += kStep)
    visit.template operator()<1>(at, From::kStaged ? kStep : size - at);
}

template <class From, class T>
TILERY_INLINE void prefetch_vectors(const T* row, int64_t first, int64_t vectors) {
  if constexpr (!From::kStaged) prefetch(row + first, vectors * kLanes * sizeof(T));
}

// The dot products of a batch's keys from kFirst on, a register tile at a time. Each key's are
// folded into one vector. A step of a key is Products::kParts vectors.
template <class Products, int kRows, int kFirst = 0, class From, class Dot>
TILERY_INLINE void dot_tiles(const From& keys, const float* queries, int64_t size,
                             Dot (&of_key)[kStretches]) {
  using T = typename Products::Element;
  using Operand = typename Products::Operand;
  constexpr int kKeys = lesser(Products::kSumRegisters / kRows, kStretches - kFirst);
  constexpr int kStepsPerLine = ceil_div(kLineBytes, kStep * lesser(sizeof(T), 2));
  const T* now[kKeys];
  const T* later[kKeys];
  TILERY_UNROLL
  for (int i = 0; i < kKeys; ++i) {
    now[i] = keys.template now<T>(kFirst + i);
    later[i] = keys.template later<T>(kFirst + i);
  }
  Dot dots[kKeys][kRows] = {};
  for_each_piece<kStepsPerLine, From>(
      size, [&]<int kSteps>(int64_t d, int64_t count) TILERY_INLINE_LAMBDA {
        TILERY_UNROLL
        for (const T* row : later) prefetch_vectors<From>(row, d, 2 * kSteps);
        for_each_register<kSteps, Products::kParts>([&](int step, int part) TILERY_INLINE_LAMBDA {
          const int64_t at = d + step * kStep;
          Operand key[kKeys];
          TILERY_UNROLL
          for (int i = 0; i < kKeys; ++i) {
            key[i] = Products::load_part(now[i] + at, count, part);
          }
          TILERY_UNROLL
          for (int r = 0; r < kRows; ++r) {
            const auto query = load<Operand>(queries + at * kRows + r * kStep + part * kLanes);
            TILERY_UNROLL
            for (int i = 0; i < kKeys; ++i) {
              dots[i][r] = Products::add_dots(dots[i][r], key[i], query);
            }
          }
        });
      });
  TILERY_UNROLL
  for (int i = 0; i < kKeys; ++i) of_key[kFirst + i] = fold_vectors<1, kRows>(dots[i]);
  if constexpr (kFirst + kKeys < kStretches)
    dot_tiles<Products, kRows, kFirst + kKeys>(keys, queries, size, of_key);
}

// The scores of one batch.
template <class Products, int kRows, class From>
TILERY_INLINE void dot_keys(const From& keys, const float* queries, int64_t size, F32 scale,
                            float* scores) {
  typename Products::Dot of_key[kStretches];
  dot_tiles<Products, kRows>(keys, queries, size, of_key);
  TILERY_UNROLL
  for (int key = 0; key < kStretches; key += kLanes / kRows) {
    const auto dots = fold_vectors<kRows, kLanes / kRows>(of_key + key);
    store(scores + key * kRows, __builtin_convertvector(dots, F32) * scale);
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

// Calls add(sums), with kVectors of each row's in registers: those from kFirst on, in `step`.
template <int kRows, int kFirst, int kVectors, class Add>
TILERY_INLINE void update_sums(float* step, const Add& add) {
  F32 sums[kRows][kVectors];
  for_each_register<kRows, kVectors>([&](int r, int v) TILERY_INLINE_LAMBDA {
    sums[r][v] = load<F32>(sum_at<kRows>(step, r, kFirst + v));
  });
  add(sums);
  for_each_register<kRows, kVectors>([&](int r, int v) TILERY_INLINE_LAMBDA {
    store(sum_at<kRows>(step, r, kFirst + v), sums[r][v]);
  });
}

// In float32, for a cache of T.
template <class T, int kRows>
struct FloatProducts {
  using Element = T;
  using Operand = F32;
  using Dot = F32;
  using Staged = FloatProducts<float, kRows>;  // For rows that are stored as their operands.
  static constexpr int kParts = 2;
  static constexpr int kValueBatch = kStretches;

  // Eight sums only just cover the latency of two pipes, so anything else on those would stall
  // them.
  static constexpr bool kInThrees = kIsa == Isa::avx2 && kRows == 4;
  static constexpr int kSumRegisters = kInThrees ? 12 : kRegisters / 2;

  // bfloat16 widens in one instruction if a vector takes every other element. The order matters to
  // no product, so queries and sums keep it too.
  static constexpr bool kInterleaved = std::is_same_v<T, BFloat16>;

  template <class From>
  TILERY_INLINE static F32 load_part(const From* step, int64_t count, int part) {
    if constexpr (kInterleaved && std::is_same_v<From, float>) {
      const F32 first = load_floats(step, count);
      const F32 second = count > kLanes ? load_floats(step + kLanes, count - kLanes) : F32{};
      return part == 0 ? shuffle(first, second, [](int i, int) { return 2 * i; })
                       : shuffle(first, second, [](int i, int) { return 2 * i + 1; });
    } else if constexpr (kInterleaved) {
      const U32 pairs = load_up_to<U32>(step, 2 * count);
      return bits_as<F32>(part == 0 ? pairs << 16 : pairs & 0xffff0000);
    } else {
      const int64_t first = int64_t{part} * kLanes;
      return count > first ? load_floats(step + first, count - first) : F32{};
    }
  }

  TILERY_INLINE static F32 add_dots(F32 sums, F32 a, F32 b) { return add_product(sums, a, b); }

  // Returns what the row's dot products must be scaled by.
  static float load_query(const Job& job, const void* from, float* to) {
    const auto load_as = [&]<class Q>(Q) {
      for (int64_t d = 0; d < job.head_dim; d += kStep) {
        for (int part = 0; part < kParts; ++part) {
          store(to + d * kRows + part * kLanes,
                load_part(static_cast<const Q*>(from) + d, job.head_dim - d, part));
        }
      }
    };
    if constexpr (std::is_same_v<T, int8_t>) {
      with_float_type(job.dtype, load_as);
    } else if (job.dtype == DType::float32) {
      load_as(float{});
    } else {
      load_as(T{});
    }
    return 1;
  }

  // Readies a block's weights for add_values(), in place.
  TILERY_INLINE static void prepare_weights(float* /*weights*/) {}

  // Adds the kPlaces places that begin at `first`: some whole batches.
  template <int kPlaces, class From>
  TILERY_INLINE static void add_values(const From& values, int64_t size, const float* weights,
                                       int64_t first, float* stored) {
    weights += first * kRows;
    for_each_piece<kInThrees ? 3 : kValueSteps<kRows>, From>(
        size, [&]<int kSteps>(int64_t j, int64_t count) TILERY_INLINE_LAMBDA {
          constexpr int kVectors = kSteps == 3 ? 3 : 2 * kSteps;
          add_tile<kPlaces, 0, kVectors>(values, j, count, weights, stored);
          if constexpr (kSteps == 3) add_tile<kPlaces, 3, 3>(values, j, count, weights, stored);
        });
  }

  // A step of sums, with the elements back in order.
  TILERY_INLINE static void store_in_order(float* to, F32 first, F32 second) {
    store(to, kInterleaved ? zip<0>(first, second) : first);
    store(to + kLanes, kInterleaved ? zip<1>(first, second) : second);
  }

 private:
  // Vectors from kFirst on, of the step that begins at element j.
  template <int kPlaces, int kFirst, int kVectors, class From>
  TILERY_INLINE static void add_tile(const From& values, int64_t j, int64_t count,
                                     const float* weights, float* stored) {
    update_sums<kRows, kFirst, kVectors>(stored + j * kRows, [&](auto& sums) TILERY_INLINE_LAMBDA {
      for (int64_t i = 0; i < kPlaces; ++i) {
        prefetch_vectors<From>(values.template later<T>(i), j + kFirst * kLanes, kVectors);
        const T* row = values.template now<T>(i) + j;
        F32 value[kVectors];
        TILERY_UNROLL
        for (int v = 0; v < kVectors; ++v) {
          value[v] = load_part(row + (kFirst + v) / 2 * kStep, count, (kFirst + v) % 2);
        }
        TILERY_UNROLL
        for (int r = 0; r < kRows; ++r) {
          const F32 weight = splat<F32>(weights[i * kRows + r]);
          TILERY_UNROLL
          for (int v = 0; v < kVectors; ++v) {
            sums[r][v] = add_product(sums[r][v], weight, value[v]);
          }
        }
      }
    });
  }
};

}  // namespace tilery::TILERY_ISA
