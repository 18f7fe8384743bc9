#include <cmath>
#include <numeric>

#include "lut_arrays.hpp"
#include "on_gpu.hpp"
#include "ops/lut_matmul/reference.hpp"

namespace tilery::test {
namespace {

// Seeds go round the four block shapes.
struct Operands {
  Operands(Random& random, int64_t turn)
      : m(std::array<int64_t, 4>{1, random.between(2, 16), random.between(17, 64),
                                 random.between(129, 150)}[turn % 4]),
        n(random.between(65, m > 64 ? 100 : 140)),
        k(m > 16 ? random.pick({32, 100, 144}) : random.pick({0, 33, 256, 1100})),
        bits(random.pick({1, 2, 4, 4})),
        group{random.pick<int64_t>({m > 16 ? 48 : 3, 16, kInt64Max}),
              random.pick<int64_t>({32, 50, 128, 128, kInt64Max})},
        codes(random_integers(random, DType::uint8, {n, k}, 0, (1 << bits) - 1)),
        tables(random_integers(random, DType::int8,
                               {ceil_div(n, group.n), ceil_div(k, group.k), 1 << bits}, -128,
                               127)) {}

  int64_t m, n, k, bits;
  LutGroup group;
  Tensor codes, tables;
};

TEST(GpuLutMatmul, EqualsTheReferenceForAnyGroupsAndOutput) {
  int64_t turn = 0;
  for_each_gpu_kernel("lut_matmul", 20, [&](Random& random) {
    const auto [m, n, k, bits, group, codes, tables] = Operands(random, turn++);
    const Tensor x = random_integers(random, DType::int8, {m, k}, -128, 127);
    const Tensor bias = random_integers(random, DType::int32, {n}, -100'000, 100'000);
    const Tensor offset = random_integers(random, random.pick({DType::int16, DType::float64}),
                                          {random.pick<int64_t>({1, n})}, -300, 300);
    const Tensor scale = Tensor(DType::float32, {random.pick<int64_t>({1, n})}).fill([&] {
      return std::ldexp(random.normal(), static_cast<int>(random.between(-14, 2)));
    });
    const DType dtype = random.pick({DType::int32, DType::int8, random.float_dtype()});
    const Tensor expected(dtype, {m, n});
    LutMatmulArgs args{x, lut_pack(codes, tables, bits, group), expected, bias};
    if (dtype != DType::int32) args.scale = scale;
    if (dtype == DType::int8) args.offset = offset;
    ops::lut_matmul::reference(args, codes, tables);

    const Tensor out(dtype, {m, n});
    args.out = out;
    args.weights = args.weights.to(0);
    send_to_gpu(args.x, args.out, args.bias, args.offset);
    if (scale.size() > 1) send_to_gpu(args.scale);
    run_checked(plan_lut_matmul(problem_of(args), gpu_target()), args);
    EXPECT_EQ(reported(), "");
    EXPECT_TRUE(all_near(out, expected, 0));
  });
}

LutWeights plain_weights(Random& random, const Operands& operands) {
  const auto& [m, n, k, bits, group, codes, tables] = operands;
  std::optional<Tensor> scales;
  if (random.chance(85))
    scales = random_floats(random, random.float_dtype(), {n, ceil_div(k, group.k)});
  return lut_pack(codes, tables, bits, group, scales);
}

Tensor values_of(const LutWeights& weights) {
  Tensor values(DType::float64, {weights.n(), weights.k()});
  weights.dequantize(values);
  return values;
}

std::vector<double> product_of(const Tensor& x, const LutWeights& weights) {
  const std::vector<double> left = x.values(), right = values_of(weights).values();
  const int64_t k = weights.k();
  std::vector<double> product;
  for (int64_t row = 0; row < x.shape[0]; ++row) {
    const double* first = left.data() + row * k;
    for (int64_t column = 0; column < weights.n(); ++column)
      product.push_back(std::inner_product(first, first + k, right.data() + column * k, 0.0));
  }
  return product;
}

Tensor linear_on_gpu(const Tensor& x, const LutWeights& weights,
                     std::optional<TensorView> bias = {}) {
  Tensor out(x.dtype, {x.shape[0], weights.n()});
  send_to_gpu(bias);
  const LutLinearArgs args{x.on_gpu(0), weights.to(0), out.on_gpu(0), bias};
  run_checked(plan_lut_linear(problem_of(args), gpu_target()), args);
  return out;
}

void expect_same_bits_alone(const Tensor& x, int64_t row, const LutWeights& weights,
                            const Tensor& out, std::optional<TensorView> bias = {}) {
  const Tensor alone(x.dtype, {weights.n()});
  send_to_gpu(bias);
  lut_linear({row_of(x, row).on_gpu(0), weights.to(0), alone.on_gpu(0), bias});
  for (int64_t i = 0; i < weights.n(); ++i) ASSERT_EQ(alone[i], out[row * weights.n() + i]);
}

TEST(GpuLutLinear, StaysWithinTheRoundingOfXAndKeepsARowsBitsInAnyBatch) {
  int64_t turn = 0;
  for_each_gpu_kernel("lut_linear", 16, [&](Random& random) {
    const Operands operands(random, turn);
    const auto [m, n, k] = std::tuple(operands.m, operands.n, operands.k);
    const LutWeights weights = turn++ / 4 % 4 == 1 ? random_lut_weights(random, n, k).weights
                                                   : plain_weights(random, operands);
    const Tensor x =
        Tensor(random.float_dtype(), {m, k}).fill([&] { return random.normal() / 64; });
    const Tensor bias = random_floats(random, random.float_dtype(), {n});
    const Tensor out = linear_on_gpu(x, weights, bias);

    const std::vector<double> product = product_of(x, weights);
    const Tensor values = values_of(weights);
    double largest = 0;
    for (const double value : x.values()) largest = std::max(largest, std::abs(value));
    // A step is 1/127 of the largest. Errors of half that add up as roots of squares do, to 6
    // sigma.
    for (int64_t column = 0; column < n; ++column) {
      double squares = 0;
      for (int64_t i = 0; i < k; ++i) squares += std::pow(values[column * k + i], 2);
      const double rounding = largest * std::sqrt(squares) * 6 / 127 / std::sqrt(12);
      for (int64_t at = column; at < m * n; at += n) {
        const double expected = product[at] + bias[column];
        ASSERT_NEAR(out[at], expected, rounding + std::abs(expected) * epsilon(x.dtype));
      }
    }
    expect_same_bits_alone(x, m - 1, weights, out, bias);
  });
}

// Within a row and a group, all values but 0 have one magnitude. So int8 holds them exactly, unless
// an outlier stays among them. Half of the rows have some, in two sizes and often at the same k.
Tensor exactly_rounded_x(Random& random, int64_t m, const LutWeights& weights) {
  const int64_t k = weights.k();
  const int32_t* order = weights.packed().codes.order;
  Tensor x(DType::float32, {m, k});
  const int64_t usual_place = random.between(0, k - 1);
  for (int64_t row = 0; row < m; ++row) {
    int64_t size = 0;
    for (int64_t i = 0; i < k; ++i) {
      if (i % weights.group().k == 0) size = random.between(1, 4);
      write_element(x, row * k + (order != nullptr ? order[i] : i), size * random.pick({-1, 0, 1}));
    }
    if (random.chance(50)) continue;
    for (int64_t left = random.between(0, 3); left > 0; --left)
      write_element(x, row * k + random.between(0, k - 1), random.between(1024, 2047));
    write_element(x, row * k + random.pick({usual_place, k - 1}), random.pick({-40'000, 50'000}));
  }
  return x;
}

// No weight of a column has a larger scale * subscale * value.
double largest_first_term(const LutWeights& weights, int64_t column) {
  const ops::lut_matmul::Codes& codes = weights.packed().codes;
  double scale = codes.has_scales ? 0 : 1;
  for (int64_t block = 0; codes.has_scales && block < codes.blocks_along_k(); ++block) {
    const TensorView own(codes.scales + codes.scale_offset(column, block), codes.scale_dtype, {});
    scale = std::max(scale, std::abs(read_element(own, 0)));
  }
  return scale * (codes.subscale_bytes != nullptr ? 128 : 1) *
         greater(-codes.lowest, codes.highest);
}

// Only float32's own rounding is left: of each span's addition, and 8 times of each weight's terms.
void expect_float_precision(Random& random, int64_t m, const LutWeights& weights) {
  const auto [n, k] = std::pair(weights.n(), weights.k());
  SCOPED_TRACE(testing::Message() << "M, N, K = " << m << ", " << n << ", " << k << "; "
                                  << weights.bits() << " bits in groups of " << weights.group().k);
  const Tensor x = exactly_rounded_x(random, m, weights);
  const Tensor out = linear_on_gpu(x, weights);
  const std::vector<double> product = product_of(x, weights);
  const std::vector<double> left = x.values(), right = values_of(weights).values();
  const double spans = 2.0 * ceil_div(k, lesser(weights.group().k, 16));
  for (int64_t column = 0; column < n; ++column) {
    const double first_term = largest_first_term(weights, column);
    for (int64_t row = 0; row < m; ++row) {
      double bound = 0;
      for (int64_t i = 0; i < k; ++i) {
        const double value = std::abs(left[row * k + i]), weight = std::abs(right[column * k + i]);
        bound += value * (8 * (first_term + weight) + (value <= 4 ? spans * weight : 0));
      }
      ASSERT_NEAR(out[row * n + column], product[row * n + column], bound * 0x1p-24)
          << "row " << row << ", column " << column;
    }
  }
  if (m > 1) expect_same_bits_alone(x, random.between(0, m - 1), weights, out);
}

TEST(GpuLutLinear, LosesNothingOfFormat2OrOfOutliers) {
  int64_t turn = 0;
  for_each_seed(32, [&](Random& random) {
    const bool many_rows = turn++ % 8 == 1;
    const int64_t m = many_rows ? random.between(17, 70) : random.pick({1, 3, 9});
    const int64_t n = random.between(many_rows ? 65 : 1, many_rows ? 80 : 64);
    const int64_t k = many_rows ? random.pick({70, 160}) : random.pick({77, 256, 300, 700});
    expect_float_precision(random, m, random_lut_weights(random, n, k).weights);
  });
}

// These leave a slab to begin within a line, or with a span that is all padding.
TEST(GpuLutLinear, TakesFormat2InGroupsOfAnyLength) {
  Random random(0);
  for (const auto& [bits, length] : {std::pair(3, 14), {5, 30}, {6, 48}, {4, 50}, {8, 100}}) {
    constexpr int64_t kN = 20, kK = 392;
    const int64_t groups = ceil_div(kK, length);
    const Tensor codes = random_integers(random, DType::uint8, {kN, kK * bits / 8}, 0, 255);
    const Tensor tables =
        bits > 4 ? random_integers(random, DType::int8, {1, 1, 1}, -128, -128)
                 : random_integers(random, DType::int8, {1, groups, 1 << bits}, -99, 99);
    const Tensor scales = random_floats(random, DType::float16, {kN, groups});
    const Tensor zeros = random_integers(random, DType::uint8, {kN, groups}, 0, 15);
    const LutArrays arrays{.codes = codes, .tables = tables, .scales = scales, .zeros = zeros};
    expect_float_precision(random, 2, lut_from_arrays(arrays, kK, bits, {kN, length}));
  }
}

TEST(GpuLutLinear, LosesNothingOfOutliersInFormat1) {
  int64_t turn = 0;
  for_each_seed(12, [&](Random& random) {
    // The two largest blocks once each, because they are slow here.
    const Operands operands(random, turn < 4 ? turn : turn % 2);
    ++turn;
    if (operands.k > 0) expect_float_precision(random, operands.m, plain_weights(random, operands));
  });
}

// Evenly spaced values around 0, of which the weights at k = 5 are all 0.
LutWeights weights_with_dead_channel(Random& random, int64_t bits, int64_t k) {
  constexpr int64_t kN = 16;
  const Tensor codes = random_integers(random, DType::uint8, {kN, k * bits / 8}, 0, 255);
  for (int64_t row = 0; row < kN; ++row)
    write_element(codes, offset_of(codes, row, 5 * bits / 8), 128);
  int64_t entry = -(1 << (bits - 1));
  const Tensor tables = Tensor(DType::int8, bits == 8 ? Dims{1, 1, 1} : Dims{1, k / 128, 16});
  tables.fill([&, next = 0]() mutable { return entry + next++ % 16; });
  const Tensor scales = Tensor(DType::float16, {kN, k / 128}).fill([] { return 1.0 / 64; });
  return lut_from_arrays({codes, tables, scales}, k, bits, {kN, 128});
}

TEST(GpuLutLinear, OneLargeValueDoesNotEraseItsNeighbours) {
  constexpr int64_t kK = 1280;
  Random random(0);
  for (const auto& [bits, dtype] : {std::pair(4, DType::float16), {8, DType::bfloat16}}) {
    const LutWeights weights = weights_with_dead_channel(random, bits, kK);
    const int64_t n = weights.n();
    ASSERT_EQ(values_of(weights)[5], 0);
    const Tensor x = Tensor(dtype, {4, kK}).fill([&] { return random.normal(); });
    write_element(x, 5, 300);
    write_element(x, 2 * kK + 5, 300);
    write_element(x, 2 * kK + 700, INFINITY);
    // More than a row has room for.
    for (int64_t i = 0; i < 40; ++i) write_element(x, 3 * kK + 32 * i, 3000);

    const Tensor out = linear_on_gpu(x, weights);
    const std::vector<double> product = product_of(x, weights);
    for (const int64_t row : {0, 1, 3}) {
      double errors = 0, squares = 0;
      for (int64_t at = row * n; at < (row + 1) * n; ++at) {
        errors += std::pow(out[at] - product[at], 2);
        squares += std::pow(product[at], 2);
      }
      EXPECT_LT(std::sqrt(errors / squares), 0.05) << bits << " bits, row " << row;
    }
    for (int64_t i = 0; i < n; ++i) EXPECT_FALSE(std::isfinite(out[2 * n + i]));
    for (const int64_t row : {0, 1}) expect_same_bits_alone(x, row, weights, out);
  }
}

TEST(GpuLutLinear, RefusesExpertsAndAPlanForTheOtherFormat) {
  Random random(0);
  const Tensor x = random_floats(random, DType::float32, {1, 32}), out(DType::float32, {1, 4});
  const Tensor codes = random_integers(random, DType::uint8, {4, 16}, 0, 255);
  const Tensor tables = random_integers(random, DType::int8, {1, 1, 16}, -8, 7);
  const Tensor scales = random_floats(random, DType::float16, {4, 1});
  LutArrays arrays{codes, tables, scales};
  for (const int64_t format : {1, 2}) {
    if (format == 2) arrays.mins = scales;
    const LutLinearArgs args{x.on_gpu(0), lut_from_arrays(arrays, 32, 4, {4, 32}).to(0),
                             out.on_gpu(0)};
    LutMatmulProblem problem = problem_of(args);
    problem.format = 3 - format;
    EXPECT_TRUE(
        mentions(refusal([&] { run_checked(plan_lut_linear(problem, gpu_target()), args); }),
                 concat("format = ", 3 - format, ", but this call has ", format)));
  }
  const LutWeights experts = lut_quantize(random_floats(random, DType::float32, {3, 4, 32}), 4);
  EXPECT_TRUE(
      mentions(refusal([&] { experts.to(0); }), "LutWeights.to: the weights have 3 experts"));
}

}  // namespace
}  // namespace tilery::test
