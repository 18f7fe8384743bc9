// Random weights of format 2, with the values that their definition gives.
#pragma once

#include "ops/lut_matmul/weights/packed.hpp"
#include "support.hpp"

namespace tilery::test {

struct RandomWeights {
  LutWeights weights;
  Tensor values;  // float64 [N, K]
};

// Any width, any set of planes and any group that they allow.
inline RandomWeights random_lut_weights(Random& random, int64_t n, int64_t k) {
  const int64_t bits = random.pick({1, 2, 3, 4, 5, 6, 8});
  const bool is_even = bits > 4;
  const bool has_subscales = random.chance(50);
  const bool in_nibbles = has_subscales && random.chance(30);
  const LutGroup group{is_even ? n : random.pick<int64_t>({3, 16, n, n, n}),
                       has_subscales ? random.pick<int64_t>({2, 16, 16, 32, 32, 64, 256})
                                     : random.pick<int64_t>({7, 16, 32, 32, 128, 160, kInt64Max})};
  const int64_t groups = ceil_div(k, group.k);
  const int64_t block = has_subscales ? 256 : group.k;
  // Runs of the extremes are the worst case for 16-bit sums.
  const auto integers = [&](DType dtype, const Dims& shape, int64_t low, int64_t high) {
    const bool extreme = random.chance(30);
    const int64_t usual = random.pick({low, high});
    return Tensor(dtype, shape).fill([&] {
      return extreme && random.chance(95) ? usual : random.between(low, high);
    });
  };
  const DType dtype = random.float_dtype();
  const auto floats = [&] {
    return Tensor(dtype, {n, ceil_div(k, block)}).fill([&] { return random.normal() / 4096; });
  };

  const int64_t levels = int64_t{1} << bits;
  const auto first = random.pick<int64_t>({-levels / 2, lesser(0, 128 - levels), -128});
  const auto ends =
      random.pick<Range>({{-128, 127}, {-16, 16}, {-32, 32}, {0, 32}, {63, 127}, {0, 15}});
  const Tensor tables =
      is_even ? integers(DType::int8, {1, 1, 1}, first, first)
              : integers(DType::int8, {ceil_div(n, group.n), groups, levels}, ends.begin, ends.end);
  const Tensor codes = integers(DType::uint8, {n, k}, 0, levels - 1);
  const Tensor scales = floats();
  std::optional<Tensor> subscales, mins, zeros, order;
  if (in_nibbles) subscales = integers(DType::uint8, {n, groups}, 0, 255);
  if (has_subscales && !in_nibbles) subscales = integers(DType::int8, {n, groups}, -128, 127);
  if (random.chance(50)) mins = floats();
  if (!in_nibbles && random.chance(50)) zeros = integers(DType::uint8, {n, groups}, 0, 255);
  std::vector<int64_t> places(k);
  for (int64_t i = 0; i < k; ++i) places[i] = i;
  if (random.chance(20) || (4 % bits == 0 && !subscales && !mins && !zeros)) {
    for (int64_t i = 1; i < k; ++i) std::swap(places[i], places[random.between(0, i)]);
    size_t next = 0;
    order = Tensor(DType::int32, {k}).fill([&] { return places[next++]; });
  }

  const Tensor stored(DType::uint8, {n, ceil_div(k * bits, 8)});
  std::fill_n(static_cast<uint8_t*>(stored.data), stored.size(), 0);
  const Tensor values(DType::float64, {n, k});
  for (int64_t row = 0; row < n; ++row) {
    for (int64_t i = 0; i < k; ++i) {
      const auto code = static_cast<int64_t>(element_at(codes, row, i));
      for (int64_t bit = 0; bit < bits; ++bit) {
        const int64_t at = i * bits + bit;
        static_cast<uint8_t*>(stored.data)[offset_of(stored, row, at / 8)] |= (code >> bit & 1)
                                                                              << at % 8;
      }
      const double value =
          is_even ? first + code : element_at(tables, row / group.n, i / group.k, code);
      const auto in_group = [&](const std::optional<Tensor>& plane) {
        return plane ? static_cast<int64_t>(element_at(*plane, row, i / group.k)) : 1;
      };
      const int64_t subscale = in_nibbles ? in_group(subscales) % 16 : in_group(subscales);
      const int64_t zero = in_nibbles ? in_group(subscales) / 16 : in_group(zeros);
      const double scale = element_at(scales, row, i / block);
      const double min = mins ? element_at(*mins, row, i / block) : zeros || in_nibbles ? scale : 0;
      write_element(values, row * k + places[i], scale * subscale * value - min * zero);
    }
  }
  return {lut_from_arrays({stored, tables, scales, subscales, mins, zeros, order}, k, bits, group),
          values};
}

}  // namespace tilery::test
