#include <cmath>
#include <map>

#include "lut_arrays.hpp"
#include "ops/lut_matmul/kernels.hpp"
#include "ops/lut_matmul/reference.hpp"
#include "ops/lut_matmul/weights/gguf_types.hpp"
#include "support.hpp"

namespace tilery::test {
namespace {

TEST(LutMatmulKernels, EqualTheReferenceForAnyGroupsAndOutput) {
  for_each_kernel("lut_matmul", 300, [](Random& random) {
    const auto m =
        random.pick<int64_t>({0, 1, 2, 3, 4, random.between(5, 10), random.between(11, 70)});
    const int64_t n = random.between(1, 200);
    const int64_t k = random.chance(3) ? 0 : random.between(1, 700);
    const int64_t bits = random.pick({1, 2, 4});
    const LutGroup group{random.pick<int64_t>({1, 3, 16, 48, 64, kInt64Max}),
                         random.pick<int64_t>({1, 3, 8, 32, 96, 100, 128, kInt64Max})};
    // Tables that span at most 16, or 128, take other paths where there is no VNNI.
    const int64_t lowest = random.pick({-128, -64, -8, 3});
    const auto highest =
        random.pick<int64_t>({7, lowest + 16, lowest + 17, lesser(lowest + 128, 127), 127});
    const auto integers = [&](DType dtype, const Dims& shape, int64_t low, int64_t high) {
      const bool extreme = random.chance(30);
      return Tensor(dtype, shape).fill([&] {
        return extreme ? random.pick({low, high}) : random.between(low, high);
      });
    };
    const Tensor codes = integers(DType::uint8, {n, k}, 0, (1 << bits) - 1);
    const Tensor tables = integers(
        DType::int8, {ceil_div(n, group.n), ceil_div(k, group.k), 1 << bits}, lowest, highest);
    const Tensor x = integers(DType::int8, {m, k}, -128, 127);
    const Tensor bias = integers(DType::int32, {n}, -100'000, 100'000);
    const Tensor offset = integers(DType::int32, {random.pick<int64_t>({1, n})}, -300, 300);
    const Tensor scale = Tensor(DType::float32, {random.pick<int64_t>({1, n})}).fill([&] {
      return std::ldexp(random.pick({1.0, random.normal()}),
                        static_cast<int>(random.between(-40, 2)));
    });

    const DType dtype = random.pick({DType::int32, DType::int8, random.float_dtype()});
    const Tensor expected(dtype, {m, n});
    LutMatmulArgs args{.x = x, .weights = lut_pack(codes, tables, bits, group), .out = expected};
    if (random.chance(50)) args.bias = bias;
    if (dtype != DType::int32 && random.chance(90)) args.scale = scale;
    if (dtype == DType::int8 && random.chance(50)) args.offset = offset;
    ops::lut_matmul::reference(args, codes, tables);

    const Tensor out(dtype, {m, n});
    args.out = out;
    run_checked(plan_lut_matmul(problem_of(args), random_cpu(random)), args);
    EXPECT_TRUE(all_near(out, expected, 0));
  });
}

// Activations are either normal, and then judged by the bound on their rounding; or all of one
// size, which rounds exactly and is the worst case for the 16-bit sums.
TEST(LutLinearKernels, StayWithinTheRoundingOfXAndKeepARowsBitsInAnyBatch) {
  for_each_kernel("lut_linear", 300, [](Random& random) {
    const auto m =
        random.pick<int64_t>({0, 1, 2, 3, 4, random.between(5, 10), random.between(11, 40)});
    const int64_t n = random.between(1, 150);
    const int64_t k = random.chance(3) ? 0 : random.between(1, 600);
    const int64_t bits = random.pick({1, 2, 4});
    const LutGroup group{random.pick<int64_t>({1, 16, 64, kInt64Max}),
                         random.pick<int64_t>({1, 3, 16, 32, 32, 96, 131, 160, 256, kInt64Max})};
    const auto ends =
        random.pick<Range>({{-128, 127}, {-8, 8}, {0, 16}, {-16, 0}, {-12, 12}, {100, 110}});
    const Tensor codes =
        Tensor(DType::uint8, {n, k}).fill([&] { return random.between(0, (1 << bits) - 1); });
    const Tensor tables =
        Tensor(DType::int8, {ceil_div(n, group.n), ceil_div(k, group.k), 1 << bits}).fill([&] {
          return random.chance(5) ? ends.begin : ends.end - random.pick({0, 0, 3});
        });
    const auto normal = [&] { return random.normal() / 64; };
    std::optional<Tensor> scales;
    if (random.chance(85))
      scales = Tensor(random.float_dtype(), {n, ceil_div(k, group.k)}).fill(normal);
    const double level = random.pick({0, 0, 1, -1}) / 64.0;
    const Tensor x =
        Tensor(random.float_dtype(), {m, k}).fill([&] { return level != 0 ? level : normal(); });
    const Tensor bias = Tensor(random.float_dtype(), {n}).fill(normal);

    const Tensor expected(DType::float64, {m, n});
    LutLinearArgs args{x, lut_pack(codes, tables, bits, group, scales), expected, bias};
    ops::lut_matmul::reference(args, codes, tables, scales);
    const Tensor out(x.dtype, {m, n});
    args.out = out;
    run_checked(plan_lut_linear(problem_of(args), random_cpu(random)), args);

    const Tensor weights(DType::float64, {n, k});
    args.weights.dequantize(weights);
    double largest = 0;
    for (const double value : x.values()) largest = std::max(largest, std::abs(value));
    // A step is at most 1/63 of the largest. Errors of half that add up as roots of squares do, to
    // 6 sigma; equal activations all err alike, by less than 1/127.
    for (int64_t column = 0; column < n; ++column) {
      double squares = 0;
      for (int64_t i = 0; i < k; ++i) squares += std::pow(weights[column * k + i], 2);
      const double rounding = largest * std::sqrt(squares) * 6 / 63 / std::sqrt(12);
      for (int64_t at = column; at < m * n; at += n) {
        const double relative = epsilon(x.dtype) + (level != 0 ? 1.0 / 127 : 0);
        ASSERT_NEAR(out[at], expected[at], rounding + std::abs(expected[at]) * relative + 1e-7);
      }
    }

    if (m == 0) return;
    const Tensor alone(x.dtype, {n});
    lut_linear({row_of(x, m - 1), args.weights, alone, bias});
    for (int64_t i = 0; i < n; ++i) ASSERT_EQ(alone[i], out[(m - 1) * n + i]);
  });
}

// x is -1, 0 or 1, so that only float32's own error is left. An outlier must not spoil that.
TEST(LutLinearKernels, AreRightForAnyPlanesAndOutliers) {
  for_each_kernel("lut_linear", 300, [](Random& random) {
    const auto m = random.pick<int64_t>({1, 2, 3, random.between(4, 8), random.between(9, 20)});
    const int64_t n = random.between(1, 100);
    const auto k = random.pick<int64_t>({random.between(1, 300), 256, random.between(500, 1200)});
    const auto [weights, values] = random_lut_weights(random, n, k);
    const Tensor dequantized(DType::float64, {n, k});
    weights.dequantize(dequantized);
    ASSERT_TRUE(all_near(dequantized, values, 0));

    // Values of one size round exactly, but for the scale that keeps wide tables' pairs in 16 bits.
    const bool is_wide = weights.table_range().highest - weights.table_range().lowest > 128;
    const int64_t sign = random.pick({0, 0, 1, -1});
    const Tensor x = Tensor(DType::float32, {m, k}).fill([&] {
      return sign != 0 ? sign : random.pick({-1, 0, 1});
    });
    for (int64_t i = k >= 256 ? random.between(0, 4) : 0; i > 0; --i)
      write_element(x, random.between(0, m * k - 1), random.pick({3000, -3000, 500'000}));
    const Tensor out(DType::float32, {m, n});
    const LutLinearArgs args{x, weights, out};
    run_checked(plan_lut_linear(problem_of(args), random_cpu(random)), args);
    for (int64_t at = 0; at < m * n; ++at) {
      double expected = 0;
      double largest = 0;
      double rounded = 0;
      double all = 0;
      for (int64_t i = 0; i < k; ++i) {
        const double weight = values[at % n * k + i];
        const double value = x[at / n * k + i];
        expected += weight * value;
        largest = std::max(largest, std::abs(weight));
        rounded += std::abs(value) <= 1 ? std::abs(weight * value) : 0;
        all += std::abs(value);
      }
      ASSERT_NEAR(out[at], expected,
                  (is_wide ? rounded / 126 : 0) + 1e-5 * all * largest + 1e-7 * all);
    }

    const Tensor alone(x.dtype, {n});
    lut_linear({row_of(x, m - 1), weights, alone});
    for (int64_t i = 0; i < n; ++i) ASSERT_EQ(alone[i], out[(m - 1) * n + i]);
  });
}

TEST(LutGguf, BlocksComeBackAsTheyWere) {
  Random random(0);
  for (const ops::lut_matmul::GgufType& type : ops::lut_matmul::gguf_types()) {
    SCOPED_TRACE(type.name);
    const Tensor blocks(DType::uint8, {2, 19, 3 * type.block_bytes});
    // Each round keeps another bit of every exponent clear, so that all scales are finite.
    for (const int64_t clear : {0x40, 0x20}) {
      blocks.fill([&] { return random.between(0, 255) & ~clear; });
      const LutWeights weights = lut_from_gguf(blocks, type.name);
      const Tensor found(blocks.dtype, blocks.shape);
      lut_to_gguf(weights, type.name, found);
      EXPECT_TRUE(all_near(found, blocks, 0));
      EXPECT_THROW(lut_to_gguf(weights, type.name == "Q4_0" ? "IQ4_NL" : "Q4_0", found), Error);
    }
  }
}

TEST(LutQuantizeKernels, GiveTheSameWeightsOnEveryInstructionSet) {
  std::map<int64_t, std::vector<double>> first_found;
  for_each_kernel("lut_quantize", 6, [&](Random& random) {
    const int64_t key = random.between(0, kInt32Max);
    const Tensor weight =
        Tensor(random.float_dtype(), {random.between(1, 40), random.between(1, 150)}).fill([&] {
          return random.normal();
        });
    const Tensor rounded(DType::float32, weight.shape);
    lut_quantize(weight, random.pick({4, 4, 5, 8}), random.pick({7, 32, 128})).dequantize(rounded);
    EXPECT_TRUE(all_near(rounded, weight, 0.75));
    EXPECT_EQ(first_found.emplace(key, rounded.values()).first->second, rounded.values());
  });
}

TEST(LutMatmulKernels, AreExactOnTheShortRunsOfRowsThatBalanceManyCores) {
  for_each_isa_and_seed(4, [](Random& random) {
    const int64_t m = random.between(9, 11);
    const auto small = [&] { return random.between(0, 3); };
    const Tensor codes = Tensor(DType::uint8, {64, 4096}).fill(small);
    const Tensor tables = Tensor(DType::int8, {1, 1, 4}).fill(small);
    const Tensor x = Tensor(DType::int8, {m, 4096}).fill(small);
    const Tensor expected(DType::int32, {m, 64});
    LutMatmulArgs args{x, lut_pack(codes, tables, 2, {64, 4096}), expected};
    ops::lut_matmul::reference(args, codes, tables);
    const Tensor out(expected.dtype, expected.shape);
    args.out = out;
    Target target = host_target();
    target.cores = random.pick({3, 64});
    const Plan plan = plan_lut_matmul(problem_of(args), target);
    EXPECT_GE(plan.tiling().tiles.size(), 3);
    run_checked(plan, args);
    EXPECT_TRUE(all_near(out, expected, 0));
  });
}

// The stored weights are unsigned, so the kernels' own sums pass 2^31 on the way.
TEST(LutMatmulKernels, AreExactAtTheLimitOfInt32) {
  for_each_isa_and_seed(1, [](Random&) {
    constexpr int64_t kDepth = 131071;
    const Tensor tables(DType::int8, {1, 1, 2});
    write_element(tables, 0, -128);
    write_element(tables, 1, 127);
    int64_t next = 0;
    const Tensor codes = Tensor(DType::uint8, {2, kDepth}).fill([&] { return next++ >= kDepth; });
    const Tensor x = Tensor(DType::int8, {1, kDepth}).fill([] { return -128; });
    const Tensor out(DType::int32, {1, 2});
    lut_matmul({.x = x, .weights = lut_pack(codes, tables, 1, {2, kDepth}), .out = out});
    EXPECT_EQ(out.values(), (std::vector<double>{kDepth * 128 * 128, kDepth * -128 * 127}));
  });
}

}  // namespace
}  // namespace tilery::test
