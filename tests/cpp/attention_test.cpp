#include <cmath>
#include <cstring>
#include <numeric>

#include "attention_cases.hpp"
#include "ops/attention/reference.hpp"
#include "support.hpp"

namespace tilery::test {
namespace {

CallSizes random_sizes(Random& random) {
  CallSizes sizes;
  const bool long_keys = random.chance(25);
  for (int64_t i = random.between(1, 3); i > 0; --i) {
    sizes.q_lens.push_back(
        random.pick<int64_t>({0, 1, 1, 2, 3, random.between(4, long_keys ? 20 : 90)}));
    sizes.kv_lens.push_back(random.chance(8) ? 0 : random.between(1, long_keys ? 4500 : 200));
  }
  sizes.kv_heads = random.between(1, 2);
  sizes.group = random.pick({1, 2, 3, 4, 7, 11, long_keys ? 1 : 50});
  sizes.head_dim = random.pick({1, 7, 16, 33, 56, long_keys ? 24 : 128});
  sizes.value_dim = random.chance(70) ? sizes.head_dim : random.between(1, 80);
  sizes.dtype = random.float_dtype();
  sizes.int8_cache = random.chance(25);
  if (sizes.dtype == DType::float32 && random.chance(50)) sizes.narrow_cache = random.float_dtype();
  // Too wide for the kernels that multiply in integers.
  if (sizes.int8_cache && !long_keys && sizes.group < 5 && random.chance(30)) sizes.head_dim = 520;
  return sizes;
}

void expect_the_reference_on_any_cores(Random& random, RandomCall& call) {
  Target target = random_cpu(random);
  const auto [out, lse] = call.expect_the_reference(
      [&] { run_checked(plan_attention(problem_of(call.args), target), call.args); });

  target.cores = target.cores == 1 ? 29 : 1;
  const auto [again, lse_again] = call.new_outputs(call.dtype);
  run_checked(plan_attention(problem_of(call.args), target), call.args);
  EXPECT_TRUE(all_near(again, out, 0));
  EXPECT_TRUE(all_near(lse_again, lse, 0));
}

TEST(AttentionKernels, MatchTheReferenceAndKeepTheirBitsOnAnyNumberOfCores) {
  for_each_kernel("attention", 150, [](Random& random) {
    const CallSizes sizes = random_sizes(random);
    RandomCall call(random, sizes);
    call.args.invariant = random.chance(20);
    std::vector<int64_t> origins;
    for (const int64_t length : sizes.kv_lens) {
      origins.push_back(random.between(random.pick({-100, -300'000}), length));
    }
    if (random.chance(30)) call.args.kv_origins = origins;
    expect_the_reference_on_any_cores(random, call);
  });
}

TEST(AttentionKernels, MatchTheReferenceWithASharedPrefix) {
  for_each_isa_and_seed(50, [](Random& random) {
    CallSizes sizes = random_sizes(random);
    sizes.group = lesser(sizes.group, 7);
    sizes.head_dim = lesser(sizes.head_dim, 33);
    sizes.shared_prefix = random.between(1, random.chance(25) ? 2500 : 100);
    sizes.q_lens.resize(random.between(2, 9));
    sizes.kv_lens.clear();
    for (int64_t& queries : sizes.q_lens) {
      queries = random.chance(5) ? 70 : random.pick({0, 1, 1, 1, 2, 5});
      sizes.kv_lens.push_back(sizes.shared_prefix + random.pick({0, 1, 5, 40, 600}));
    }
    RandomCall call(random, sizes);
    expect_the_reference_on_any_cores(random, call);
  });
}

TEST(AttentionKernels, LetNoHiddenValueChangeABit) {
  for_each_isa_and_seed(100, [](Random& random) {
    CallSizes sizes = random_sizes(random);
    for (int64_t& length : sizes.kv_lens) length %= 100;
    RandomCall call(random, sizes);
    call.args.invariant = random.chance(30);
    const Plan plan = plan_attention(problem_of(call.args), random_cpu(random));
    const Tensor sound = call.new_outputs(call.dtype).first;
    run_checked(plan, call.args);

    call.spoil_some_values();
    const Tensor expected = call.new_outputs(DType::float64).first;
    ops::attention::reference(call.args);
    const Tensor out = call.new_outputs(call.dtype).first;
    run_checked(plan, call.args);
    for (int64_t i = 0; i < out.size(); ++i) {
      ASSERT_TRUE(std::isfinite(expected[i]) ? out[i] == sound[i] : !std::isfinite(out[i])) << i;
    }
  });
}

// The first rows' keys end before the last block of keys begins.
TEST(AttentionKernels, ReadNoJunkWhenAMaskMeetsCausality) {
  for_each_isa_and_seed(1, [](Random&) {
    const Tensor ones = Tensor(DType::float32, {200, 1, 16}).fill([] { return 1; });
    const Tensor mask = Tensor(DType::boolean, {1, 1, 200, 200}).fill([] { return 1; });
    const Tensor out(DType::float32, ones.shape);
    AttentionArgs args{.q = ones, .k = ones, .v = ones, .out = out};
    args.causal = Causal::bottom_right;
    args.mask = mask;
    Target target = host_target();
    target.cores = target.vector_cores = 1;
    run_checked(plan_attention(problem_of(args), target), args);
    EXPECT_TRUE(all_near(out, ones, 4 * epsilon(DType::float32)));
  });
}

// With one key, the result is V itself: so every 16-bit value goes through both conversions.
TEST(AttentionKernels, PassEverySixteenBitValueThrough) {
  for_each_isa_and_seed(1, [](Random&) {
    for (const DType dtype : {DType::float16, DType::bfloat16}) {
      const Tensor zero = Tensor(dtype, {1, 1, 1}).fill([] { return 0; });
      const Tensor v(dtype, {1, 1, 65536});
      std::iota(static_cast<uint16_t*>(v.data), static_cast<uint16_t*>(v.data) + 65536, 0);
      const Tensor out(dtype, v.shape);
      attention({.q = zero, .k = zero, .v = v, .out = out});
      // The instructions that multiply bfloat16 take its subnormal numbers for zero.
      if (dtype == DType::bfloat16 && name_of(active_isa()).ends_with("bf16")) {
        for (const int sign : {0, 0x8000})
          std::fill_n(static_cast<uint16_t*>(v.data) + sign, 128, 0);
      }
      EXPECT_TRUE(all_near(out, v, 0));
    }
  });
}

TEST(AttentionKernels, AppendRoundsEachRowToItsOwnScaleAndWritesNothingElse) {
  for_each_kernel("append_kv, merge_attention", 20, [](Random& random) {
    const int64_t size = random.between(1, 70);
    const int64_t held = random.between(0, 5);
    const Tensor k =
        Tensor(random.float_dtype(), {3, 2, size}).fill([&] { return random.normal(); });
    const auto cache = [&] {
      return Tensor(DType::int8, {1, 8, 2, size}).fill([] { return -128; });
    };
    const auto scales = [] { return Tensor(DType::float32, {1, 8, 2}).fill([] { return -1; }); };
    const Tensor codes = cache();
    const Tensor scale = scales();
    append_kv({k, k, codes, cache(), std::span(&held, 1), {}, {}, scale, scales()});
    for (int64_t row = 0; row < 16; ++row) {
      const bool written = Range{2 * held, 2 * held + 6}.contains(row);
      double largest = 0;
      for (int64_t i = row * size; i < (row + 1) * size; ++i) {
        const double wanted = written ? k[i - 2 * held * size] : 128;
        ASSERT_NEAR(codes[i] * scale[row], wanted, written ? scale[row] * 0.5001 : 0);
        largest = std::max(largest, std::abs(codes[i]));
      }
      EXPECT_EQ(largest, written ? 127 : 128);
    }
  });
}

TEST(AttentionKernels, MergingTwoStretchesOfKeysGivesAttentionOverBoth) {
  for_each_isa_and_seed(20, [](Random& random) {
    const DType dtype = random.float_dtype();
    const int64_t size = random.between(1, 300);
    const auto normal = [&] { return random.normal(); };
    const Tensor q = Tensor(dtype, {3, 2, size}).fill(normal);
    const Tensor kv = Tensor(dtype, {1, 9, 1, size}).fill(normal);
    const auto new_state = [&] {
      return std::pair(Tensor(dtype, q.shape), Tensor(DType::float32, {3, 2}));
    };
    const auto over = [&](int64_t start, int64_t end) {
      const auto state = new_state();
      attention({.q = q,
                 .k = kv,
                 .v = kv,
                 .out = state.first,
                 .lse = state.second,
                 .kv_lens = std::span(&end, 1),
                 .kv_starts = std::span(&start, 1)});
      return state;
    };
    const int64_t cut = random.between(0, 9);
    const auto [a, b, whole, merged] =
        std::array{over(0, cut), over(cut, 9), over(0, 9), new_state()};
    merge_attention(std::array<AttentionState, 2>{{{a.first, a.second}, {b.first, b.second}}},
                    merged.first, merged.second);
    EXPECT_TRUE(
        all_near(merged.first, whole.first, 8 * (epsilon(dtype) + epsilon(DType::float32))));
    EXPECT_TRUE(all_near(merged.second, whole.second, 8 * epsilon(DType::float32)));
  });
}

TEST(Attention, RefusesAWorkspaceOneByteShortAndSaysWhatItNeeds) {
  const Tensor q = Tensor(DType::float32, {528, 1, 2, 8}).fill([] { return 1; });
  const Tensor out(DType::float32, q.shape);
  const AttentionArgs args{.q = q, .k = q, .v = q, .out = out};
  const Plan plan = plan_attention(problem_of(args));
  std::vector<std::byte> workspace(plan.workspace_bytes() - 1);
  EXPECT_EQ(refusal([&] { run(plan, args, {.workspace = workspace}); }),
            "attention: workspace has " + std::to_string(workspace.size()) +
                " bytes, but the plan needs " + std::to_string(workspace.size() + 1) +
                "; size it with plan.workspace_bytes()");
  EXPECT_TRUE(std::isnan(out[0]));
}

}  // namespace
}  // namespace tilery::test
