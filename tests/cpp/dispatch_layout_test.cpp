#include "ops/dispatch_layout/reference.hpp"
#include "support.hpp"

namespace tilery::test {
namespace {

struct Outputs {
  Outputs(DispatchLayoutArgs& args, DType flags_dtype)
      : per_rank(DType::int32, {args.num_ranks}),
        per_expert(DType::int32, {args.num_experts}),
        flags(flags_dtype, {args.topk_idx.shape[0], args.num_ranks}) {
    args.per_rank = per_rank;
    args.per_expert = per_expert;
    args.is_token_in_rank = flags;
  }

  Tensor per_rank, per_expert, flags;
};

TEST(DispatchLayoutKernels, EqualTheReferenceAndFindAnyOneBadId) {
  for_each_kernel("dispatch_layout", 100, [](Random& random) {
    DispatchLayoutArgs args;
    args.num_ranks = random.pick({1, 2, 7, 32, 64, 65, 200});
    args.num_experts = args.num_ranks * random.between(1, 5);
    const bool uneven = random.chance(30);
    args.num_experts += uneven ? random.between(1 - args.num_experts, 3) : 0;
    const Tensor ranks = Tensor(DType::int32, {args.num_experts}).fill([&] {
      return random.between(0, args.num_ranks - 1);
    });
    if (uneven) args.expert_ranks = ranks;
    const DType flags_dtype = random.pick({DType::boolean, DType::int32});
    args.ignore_invalid = random.chance(30);
    const int64_t stray = args.ignore_invalid ? 3 : 0;
    const Dims shape{random.pick({0, 1, 5, 256, 700, 6000}), random.pick({0, 1, 2, 6, 8, 13})};
    const Tensor ids = Tensor(random.pick({DType::int32, DType::int64}), shape).fill([&] {
      return random.between(-1 - stray, args.num_experts - 1 + stray);
    });
    args.topk_idx = ids;
    if (shape[1] > 1 && random.chance(30)) --args.topk_idx.shape[1];
    const Outputs expected(args, flags_dtype);
    ops::dispatch_layout::reference(args);

    const Outputs found(args, flags_dtype);
    const Plan plan = plan_dispatch_layout(problem_of(args), random_cpu(random));
    run_checked(plan, args);
    EXPECT_TRUE(all_near(found.per_rank, expected.per_rank, 0));
    EXPECT_TRUE(all_near(found.per_expert, expected.per_expert, 0));
    EXPECT_TRUE(all_near(found.flags, expected.flags, 0));

    if (args.ignore_invalid || ids.size() == 0) return;
    const double far = ids.dtype == DType::int64 ? 0x1p32 : 0x1p30;
    write_element(ids,
                  offset_of(ids, random.between(0, shape[0] - 1),
                            random.between(0, args.topk_idx.shape[1] - 1)),
                  random.pick({-2.0, static_cast<double>(args.num_experts), far, -2 * far}));
    EXPECT_NE(refusal([&] { run_checked(plan, args); }), "");
    EXPECT_TRUE(all_near(found.flags, expected.flags, 0));
  });
}

TEST(PermuteKernels, MoveEveryRowToItsSlotsAndCombineAddsThemBack) {
  for_each_kernel("permute, combine", 40, [](Random& random) {
    const int64_t tokens = random.between(0, 30);
    const auto size = random.pick<int64_t>({1, 31, random.between(100, 700)});
    const Tensor ids = Tensor(DType::int32, {tokens, random.between(0, 5)}).fill([&] {
      return random.between(-1, 5);
    });
    const DispatchSlots found =
        dispatch_slots({.topk_idx = ids, .num_experts = 6, .alignment = random.pick({1, 4})});
    const TensorView slots(found.slots.data(), DType::int32, ids.shape);
    const int64_t count = std::ssize(found.sources);
    // Small whole numbers, so that every sum is exact.
    const auto small = [&] { return random.between(-5, 5); };
    const Tensor x = Tensor(random.float_dtype(), {tokens, size}).fill(small);
    const Tensor weights = Tensor(random.float_dtype(), ids.shape).fill(small);
    const Tensor rows(x.dtype, {count, size});
    permute({x, slots, {found.sources.data(), DType::int32, {count}}, rows});
    for (int64_t i = 0; i < rows.size(); ++i) {
      const int64_t entry = found.sources[i / size];
      ASSERT_EQ(rows[i], entry < 0 ? 0 : x[entry / found.width * size + i % size]);
    }

    const Tensor out(x.dtype, x.shape);
    combine({rows, slots, out, weights});
    for (int64_t i = 0; i < out.size(); ++i) {
      double gate = 0;
      for (int64_t entry = i / size * found.width; entry < (i / size + 1) * found.width; ++entry) {
        gate += ids[entry] >= 0 ? weights[entry] : 0;
      }
      ASSERT_EQ(out[i], gate * x[i]);
    }

    const Tensor grad_out = Tensor(x.dtype, x.shape).fill(small);
    const Tensor grad_rows(x.dtype, rows.shape);
    const Tensor grad_weights(DType::float32, ids.shape);
    combine_grad({grad_out,
                  slots,
                  {found.sources.data(), DType::int32, {count}},
                  weights,
                  grad_rows,
                  rows,
                  grad_weights});
    std::vector<double> dots(ids.size());
    for (int64_t i = 0; i < rows.size(); ++i) {
      const int64_t entry = found.sources[i / size];
      const double grad = entry < 0 ? 0 : grad_out[entry / found.width * size + i % size];
      ASSERT_EQ(grad_rows[i], entry < 0 ? 0 : weights[entry] * grad);
      if (entry >= 0) dots[entry] += grad * rows[i];
    }
    EXPECT_EQ(grad_weights.values(), dots);
  });
}

}  // namespace
}  // namespace tilery::test
