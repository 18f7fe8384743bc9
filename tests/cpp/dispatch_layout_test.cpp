#include "ops/dispatch_layout/reference.hpp"
#include "support.hpp"

namespace tilery::test {
namespace {

struct Outputs {
  explicit Outputs(DispatchLayoutArgs& args)
      : per_rank(DType::int32, {args.num_ranks}),
        per_expert(DType::int32, {args.num_experts}),
        flags(DType::boolean, {args.topk_idx.shape[0], args.num_ranks}) {
    args.per_rank = per_rank;
    args.per_expert = per_expert;
    args.is_token_in_rank = flags;
  }

  Tensor per_rank, per_expert, flags;
};

TEST(DispatchLayoutKernels, EqualTheReferenceAndFindAnyOneBadId) {
  for_each_isa_and_seed(100, [](Random& random) {
    DispatchLayoutArgs args;
    args.num_ranks = random.pick({1, 2, 7, 32, 64, 65, 200});
    args.num_experts = args.num_ranks * random.between(1, 5);
    args.ignore_invalid = random.chance(30);
    const int64_t stray = args.ignore_invalid ? 3 : 0;
    const Dims shape{random.pick({0, 1, 5, 256, 700, 6000}), random.pick({0, 1, 6, 8, 11})};
    const Tensor ids = Tensor(random.pick({DType::int32, DType::int64}), shape).fill([&] {
      return random.between(-1 - stray, args.num_experts - 1 + stray);
    });
    args.topk_idx = ids;
    if (shape[1] > 1 && random.chance(30)) --args.topk_idx.shape[1];
    const Outputs expected(args);
    ops::dispatch_layout::reference(args);

    const Outputs found(args);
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

}  // namespace
}  // namespace tilery::test
