#include <cmath>

#include "ops/lut_matmul/reference.hpp"
#include "support.hpp"

namespace tilery::test {
namespace {

TEST(LutMatmulKernels, EqualTheReferenceForAnyGroupsAndOutput) {
  for_each_isa_and_seed(300, [](Random& random) {
    const auto m = random.pick<int64_t>({0, 1, 2, 3, 4, 5, random.between(6, 70)});
    const int64_t n = random.between(1, 200);
    const int64_t k = random.chance(3) ? 0 : random.between(1, 700);
    const int64_t bits = random.pick({1, 2, 4});
    const LutGroup group{random.pick<int64_t>({1, 3, 16, 48, 64, kInt64Max}),
                         random.pick<int64_t>({1, 3, 8, 32, 96, 100, 128, kInt64Max})};
    // Tables that span at most 128 take another path where there is no VNNI.
    const int64_t lowest = random.pick({-128, -64, -8, 3});
    const auto highest = random.pick<int64_t>({7, lesser(lowest + 128, 127), 127});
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
