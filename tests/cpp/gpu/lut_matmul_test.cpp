#include <cmath>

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

TEST(GpuLutLinear, StaysWithinTheRoundingOfXAndKeepsARowsBitsInAnyBatch) {
  int64_t turn = 0;
  for_each_gpu_kernel("lut_linear", 12, [&](Random& random) {
    const auto [m, n, k, bits, group, codes, tables] = Operands(random, turn++);
    std::optional<Tensor> scales;
    if (random.chance(85))
      scales = random_floats(random, random.float_dtype(), {n, ceil_div(k, group.k)});
    const Tensor x =
        Tensor(random.float_dtype(), {m, k}).fill([&] { return random.normal() / 64; });
    const Tensor bias = random_floats(random, random.float_dtype(), {n});
    const Tensor expected(DType::float64, {m, n});
    LutLinearArgs args{x, lut_pack(codes, tables, bits, group, scales), expected, bias};
    ops::lut_matmul::reference(args, codes, tables, scales);

    const Tensor out(x.dtype, {m, n});
    args = {x.on_gpu(0), args.weights.to(0), out.on_gpu(0), bias.on_gpu(0)};
    run_checked(plan_lut_linear(problem_of(args), gpu_target()), args);
    const Tensor weights(DType::float64, {n, k});
    args.weights.dequantize(weights);
    double largest = 0;
    for (const double value : x.values()) largest = std::max(largest, std::abs(value));
    // A step is 1/127 of the largest. Errors of half that add up as roots of squares do, to 6
    // sigma.
    for (int64_t column = 0; column < n; ++column) {
      double squares = 0;
      for (int64_t i = 0; i < k; ++i) squares += std::pow(weights[column * k + i], 2);
      const double rounding = largest * std::sqrt(squares) * 6 / 127 / std::sqrt(12);
      for (int64_t at = column; at < m * n; at += n) {
        ASSERT_NEAR(out[at], expected[at], rounding + std::abs(expected[at]) * epsilon(x.dtype));
      }
    }

    const Tensor alone(x.dtype, {n});
    lut_linear({row_of(x, m - 1).on_gpu(0), args.weights, alone.on_gpu(0), args.bias});
    for (int64_t i = 0; i < n; ++i) ASSERT_EQ(alone[i], out[(m - 1) * n + i]);
  });
}

}  // namespace
}  // namespace tilery::test
