// The layout, the slots, permute, combine and the repeat.
#include "on_gpu.hpp"
#include "ops/dispatch_layout/reference.hpp"
#include "ops/feeds_repeat/reference.hpp"

namespace tilery::test {
namespace {

TEST(GpuDispatchLayout, EqualsTheReference) {
  for_each_gpu_kernel("dispatch_layout", 16, [](Random& random) {
    const int64_t ranks = random.pick({1, 3, 32, 100});
    const int64_t experts = ranks * random.pick({1, 8, 50});
    const int64_t tokens = random.pick({0, 1, 70, 200});
    const bool ignore = random.chance(30);
    const Tensor ids = random_integers(random, random.pick({DType::int32, DType::int64}),
                                       {tokens, random.pick({0, 1, 6, 9})}, ignore ? -5 : -1,
                                       experts + (ignore ? 5 : -1));
    const Tensor table = random_integers(random, DType::int32, {experts}, 0, ranks - 1);
    const DType flags = random.pick({DType::boolean, DType::int32});
    const auto outputs = [&] {
      return std::array{Tensor(DType::int32, {ranks}), Tensor(DType::int32, {experts}),
                        Tensor(flags, {tokens, ranks})};
    };
    const auto expected = outputs();
    const auto found = outputs();
    DispatchLayoutArgs args{ids, experts, ranks, expected[0], expected[1], expected[2], ignore};
    if (random.chance(30)) args.expert_ranks = table;
    ops::dispatch_layout::reference(args);
    args = {ids, experts, ranks, found[0], found[1], found[2], ignore, args.expert_ranks};
    send_to_gpu(args.topk_idx, args.per_rank, args.per_expert, args.is_token_in_rank,
                args.expert_ranks);
    run_checked(plan_dispatch_layout(problem_of(args), gpu_target()), args);
    EXPECT_EQ(reported(), "");
    for (int i = 0; i < 3; ++i) EXPECT_TRUE(all_near(found[i], expected[i], 0));
  });
}

TEST(GpuRouting, SlotsPermuteAndCombineEqualTheCpus) {
  for_each_seed(16, [](Random& random) {
    const int64_t tokens = random.pick({0, 1, 9, 20});
    const int64_t experts = random.pick({4, 300});
    const Tensor ids =
        random_integers(random, DType::int64, {tokens, random.pick({1, 3, 10})}, -1, experts - 1);
    DispatchSlotsArgs args{
        .topk_idx = ids, .num_experts = experts, .alignment = random.pick({1, 3})};
    if (random.chance(40)) args.num_ranks = 2;
    DispatchSlots wanted = dispatch_slots(args);
    send_to_gpu(args.topk_idx);
    const int64_t rows = dispatch_slots_max_rows(args);
    ASSERT_GE(rows, std::ssize(wanted.sources));
    wanted.sources.resize(rows, -1);
    const Tensor slots(DType::int32, {tokens, wanted.width});
    const Tensor sources(DType::int32, {rows});
    const Tensor offsets(DType::int32, {std::ssize(wanted.offsets)});
    const Tensor counts(DType::int32, {std::ssize(wanted.counts)});
    dispatch_slots(args, {slots.on_gpu(0), sources.on_gpu(0), offsets.on_gpu(0), counts.on_gpu(0)});
    for (const auto& [found, list] : {std::pair{slots, wanted.slots},
                                      {sources, wanted.sources},
                                      {offsets, wanted.offsets},
                                      {counts, wanted.counts}}) {
      ASSERT_EQ(found.values(), std::vector<double>(list.begin(), list.end()));
    }

    const DType dtype = random.float_dtype();
    const int64_t size = random.pick({3, 6, 24, 1100, 1040});
    const Tensor x = random_integers(random, dtype, {tokens, size}, -9, 9);
    const std::array grouped{Tensor(dtype, {rows, size}), Tensor(dtype, {rows, size})};
    permute({x, slots, sources, grouped[0]});
    permute({x.on_gpu(0), slots.on_gpu(0), sources.on_gpu(0), grouped[1].on_gpu(0)});
    EXPECT_TRUE(all_near(grouped[1], grouped[0], 0));

    const Tensor gates = random_integers(random, random.float_dtype(), slots.shape, -3, 3);
    const std::array summed{Tensor(dtype, x.shape), Tensor(dtype, x.shape)};
    combine({grouped[0], slots, summed[0], gates});
    combine({grouped[0].on_gpu(0), slots.on_gpu(0), summed[1].on_gpu(0), gates.on_gpu(0)});
    EXPECT_TRUE(all_near(summed[1], summed[0], 0));

    const std::array grad_rows{Tensor(dtype, {rows, size}), Tensor(dtype, {rows, size})};
    const std::array grad_gates{Tensor(gates.dtype, gates.shape), Tensor(gates.dtype, gates.shape)};
    combine_grad({x, slots, sources, gates, grad_rows[0], grouped[0], grad_gates[0]});
    CombineGradArgs grads{x, slots, sources, gates, grad_rows[1], grouped[0], grad_gates[1]};
    send_to_gpu(grads.grad_out, grads.slots, grads.sources, grads.weights, grads.grad_rows,
                grads.rows, grads.grad_weights);
    combine_grad(grads);
    EXPECT_TRUE(all_near(grad_rows[1], grad_rows[0], 0));
    EXPECT_TRUE(all_near(grad_gates[1], grad_gates[0], 0));
    EXPECT_EQ(reported(), "");
  });
}

TEST(GpuFeedsRepeat, EqualsTheReference) {
  for_each_gpu_kernel("feeds_repeat", 16, [](Random& random) {
    const int64_t size = random.pick({0, 1, 3, 16, 100, 33'000, 40'001});
    const int64_t rows = size > 100 ? 2 : random.pick({0, 1, 40, 1500});
    const Tensor feeds =
        random_integers(random, size > 100 ? DType::uint8 : DType::int32, {rows, size}, 0, 200);
    const Tensor repeats = random_integers(random, random.pick({DType::int32, DType::int64}),
                                           {rows}, 0, rows == 1 ? 900 : 3);
    int64_t output_size = random.pick({0, 3});
    for (const double count : repeats.values()) output_size += static_cast<int64_t>(count);
    const std::array outs{Tensor(feeds.dtype, {output_size, size}),
                          Tensor(feeds.dtype, {output_size, size})};
    ops::feeds_repeat::reference({feeds, repeats, output_size, outs[0]});
    const FeedsRepeatArgs args{feeds.on_gpu(0), repeats.on_gpu(0), output_size, outs[1].on_gpu(0)};
    run_checked(plan_feeds_repeat(problem_of(args), gpu_target()), args);
    EXPECT_EQ(reported(), "");
    EXPECT_TRUE(all_near(outs[1], outs[0], 0));
  });
}

TEST(GpuFeedsRepeat, ItsGradientHasTheCpusBits) {
  for_each_gpu_kernel("feeds_repeat_grad", 10, [](Random& random) {
    const DType dtype = random.chance(25) ? DType::float64 : random.float_dtype();
    const int64_t size = random.pick({0, 1, 3, 50, 130});
    const int64_t rows = random.pick({0, 1, 9});
    const Tensor repeats = random_integers(random, DType::int32, {rows}, 0, rows == 1 ? 400 : 3);
    int64_t output_size = random.pick({0, 3});
    for (const double count : repeats.values()) output_size += static_cast<int64_t>(count);
    const Tensor copies = random_floats(random, dtype, {output_size, size});
    const std::array sums{Tensor(dtype, {rows, size}), Tensor(dtype, {rows, size})};
    feeds_repeat_grad({copies, repeats, sums[0]});
    const FeedsRepeatGradArgs args{copies.on_gpu(0), repeats.on_gpu(0), sums[1].on_gpu(0)};
    run_checked(plan_feeds_repeat_grad(problem_of(args), gpu_target()), args);
    EXPECT_EQ(reported(), "");
    EXPECT_TRUE(all_near(sums[1], sums[0], 0));
  });
}

TEST(GpuRows, ReportBadValuesAndStayInBounds) {
  const auto filled = [](const Dims& shape, int64_t value) {
    return Tensor(DType::int32, shape).fill([&] { return value; });
  };
  const Tensor x = Tensor(DType::float32, {2, 4}).fill([] { return 1; });
  const Tensor out = Tensor(DType::float32, {2, 4}).fill([] { return 0; });
  const auto expect_nan_and = [&](std::string_view report) {
    EXPECT_TRUE(mentions(reported(), report));
    for (const double value : out.values()) EXPECT_TRUE(std::isnan(value)) << report;
    out.fill([] { return 0; });
  };
  feeds_repeat({x.on_gpu(0), filled({2}, 900).on_gpu(0), 2, out.on_gpu(0)});
  expect_nan_and("the sum of the repeats is 1800");
  feeds_repeat({x.on_gpu(0), filled({2}, -3).on_gpu(0), 2, out.on_gpu(0)});
  expect_nan_and("is -3, but cannot be negative");
  feeds_repeat_grad({x.on_gpu(0), filled({2}, 900).on_gpu(0), out.on_gpu(0)});
  expect_nan_and("the sum of the repeats is 1800");
  combine_grad({x.on_gpu(0), filled({2, 4}, -1).on_gpu(0), filled({2}, 9).on_gpu(0), x.on_gpu(0),
                out.on_gpu(0)});
  expect_nan_and("is 9, but must be -1");
  combine({x.on_gpu(0), filled({2, 1}, 2).on_gpu(0), out.on_gpu(0)});
  expect_nan_and("[0] is 2, but must be a row");
  permute({x.on_gpu(0), filled({2, 1}, -1).on_gpu(0), filled({2}, 5).on_gpu(0), out.on_gpu(0)});
  expect_nan_and("is 5, but must be -1");
  dispatch_layout({filled({1, 1}, 7).on_gpu(0), 4, 2, filled({2}, 0).on_gpu(0),
                   filled({4}, 0).on_gpu(0), filled({1, 2}, 0).on_gpu(0)});
  EXPECT_TRUE(mentions(reported(), "topk_idx[0][0] is 7"));
  EXPECT_TRUE(
      mentions(refusal([&] { feeds_repeat({x.on_gpu(0), filled({2}, 1), 2, out.on_gpu(0)}); }),
               "is on the CPU"));
  EXPECT_TRUE(mentions(refusal([&] { lut_quantize(x.on_gpu(0), 4); }), "no GPU kernel"));
}

TEST(GpuRows, ReportAtExitWhatNoLaterCallHasRead) {
  const auto last_call = [] {
    const Tensor x(DType::float32, {1, 4});
    const Tensor repeats = Tensor(DType::int32, {1}).fill([] { return -3; });
    feeds_repeat({x.on_gpu(0), repeats.on_gpu(0), 1, Tensor(x.dtype, x.shape).on_gpu(0)});
    std::exit(0);
  };
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  EXPECT_EXIT(last_call(), testing::ExitedWithCode(0), "tilery: feeds_repeat: repeats.0. is -3");
}

}  // namespace
}  // namespace tilery::test
