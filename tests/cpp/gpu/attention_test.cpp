#include "attention_cases.hpp"
#include "on_gpu.hpp"
#include "ops/attention/reference.hpp"

namespace tilery::test {
namespace {

AttentionArgs on_gpu(AttentionArgs args) {
  send_to_gpu(args.q, args.k, args.v, args.out, args.lse, args.page_table, args.mask,
              args.alibi_slopes, args.sinks, args.k_scale, args.v_scale);
  return args;
}

// Half the calls have their lengths on the device, and a plan from bounds above them.
void expect_the_reference(Random& random, const CallSizes& sizes) {
  RandomCall call(random, sizes);
  call.expect_the_reference([&] {
    AttentionArgs args = on_gpu(call.args);
    AttentionProblem problem = problem_of(args);
    const Tensor q_lens = list_of(sizes.q_lens);
    const Tensor kv_lens = list_of(sizes.kv_lens);
    if (!args.mask && random.chance(50)) {
      args.q_lens = args.kv_lens = std::nullopt;
      args.device_lengths = {q_lens.on_gpu(0), kv_lens.on_gpu(0)};
      problem.upper_bounds = true;
      for (int64_t& length : problem.q_lens) length += random.pick({0, 3});
      for (int64_t& length : problem.kv_lens) length += random.pick({0, 600});
    }
    run_checked(plan_attention(problem, gpu_target()), args);
  });
  EXPECT_EQ(reported(), "");
}

CallSizes tensor_core_sizes(Random& random) {
  const int64_t size = random.pick({8, 40, 64, 72, 128, 136});
  return {.q_lens = {},
          .kv_lens = {},
          .head_dim = size,
          .value_dim = random.chance(70) ? size : 8 * random.between(1, 8),
          .dtype = random.pick({DType::float16, DType::bfloat16})};
}

CallSizes prefill_sizes(Random& random) {
  CallSizes sizes = tensor_core_sizes(random);
  sizes.group = random.pick({1, 3, 4});
  sizes.kv_heads = random.pick({1, 1, 2});
  sizes.q_lens = {random.between(0, 1), random.between(68, 150) / sizes.group};
  sizes.kv_lens = {random.between(0, 9), random.between(0, 150)};
  return sizes;
}

CallSizes decode_sizes(Random& random) {
  CallSizes sizes = tensor_core_sizes(random);
  const bool chunked = sizes.head_dim <= 64;
  sizes.group = random.pick({1, 4, 7});
  sizes.kv_heads = chunked ? 1 : 2;
  sizes.q_lens = {random.between(0, 3), 1};
  sizes.kv_lens = {random.between(0, 90), random.between(1, 200) + (chunked ? 512 : 0)};
  return sizes;
}

CallSizes other_sizes(Random& random) {
  return {.q_lens = {random.between(0, 3), 2},
          .kv_lens = {random.between(0, 70), 33},
          .kv_heads = 2,
          .group = 2,
          .head_dim = random.pick({1, 7, 32}),
          .value_dim = random.pick({5, 32, 300}),
          .dtype = random.float_dtype(),
          .int8_cache = random.chance(30)};
}

TEST(GpuAttention, MatchesTheReference) {
  for_each_gpu_kernel("attention", 16, [](Random& random) {
    for (const auto sizes : {prefill_sizes, decode_sizes, other_sizes}) {
      Random own = random;
      expect_the_reference(own, sizes(own));
    }
  });
}

TEST(GpuAttention, ListsMoreRequestsThanOneRoundOfItsScan) {
  Random random(0);
  CallSizes sizes{.q_lens = std::vector<int64_t>(400),
                  .kv_lens = std::vector<int64_t>(400, 2),
                  .head_dim = 3,
                  .value_dim = 3};
  sizes.q_lens[5] = sizes.q_lens[128] = sizes.q_lens[399] = 1;
  expect_the_reference(random, sizes);
}

TEST(GpuAttention, LetsNoHiddenValueReachAResult) {
  for (const int64_t queries : {3, 70}) {
    const auto filled = [&](double value) {
      return Tensor(DType::bfloat16, {queries, 1, 8}).fill([&] { return value; });
    };
    const Tensor ones = filled(1);
    const Tensor v = filled(1);
    write_element(v, v.size() - 1, NAN);
    const Tensor out = filled(0);
    attention(on_gpu({.q = ones, .k = ones, .v = v, .out = out, .causal = Causal::bottom_right}));
    EXPECT_TRUE(all_near(out, v, 0));
  }
}

TEST(GpuAttention, ReportsABadPageOrLengthAndGivesNaN) {
  for (const DType dtype : {DType::float16, DType::float32}) {
    Random random(0);
    const Tensor q = random_floats(random, dtype, {1, 1, 8});
    const Tensor pages = random_floats(random, dtype, {2, 4, 1, 8});
    const auto report = [&](int64_t page, int64_t length) {
      const Tensor out = random_floats(random, dtype, q.shape);
      const Tensor table = Tensor(DType::int32, {1, 1}).fill([&] { return page; });
      const Tensor lengths = list_of({&length, 1});
      attention(on_gpu({.q = q,
                        .k = pages,
                        .v = pages,
                        .out = out,
                        .page_table = table,
                        .device_lengths = {.kv_lens = lengths.on_gpu(0)}}));
      std::string text = reported();
      for (const double value : out.values()) EXPECT_EQ(std::isnan(value), !text.empty());
      return text;
    };
    EXPECT_TRUE(mentions(report(1 << 20, 4), "page_table[0][0] is 1048576"));
    EXPECT_TRUE(mentions(report(1, 5), "kv_lens[0] is 5"));
    EXPECT_EQ(report(1, 4), "");
  }
}

TEST(GpuAttention, MergesMoreStatesThanAKernelsArgumentsHold) {
  Random random(0);
  std::vector<Tensor> parts;
  std::vector<AttentionState> states;
  for (int i = 0; i < 64; ++i) {
    parts.push_back(random_floats(random, DType::float32, {2, 3}));
    parts.push_back(random_floats(random, DType::float32, {2}));
    states.push_back({parts[2 * i], parts[2 * i + 1]});
  }
  const std::array merged{Tensor(DType::float32, {2, 3}), Tensor(DType::float32, {2, 3})};
  const Tensor lse(DType::float32, {2});
  merge_attention(states, merged[0], lse);
  for (AttentionState& state : states) send_to_gpu(state.out, state.lse);
  merge_attention(states, merged[1].on_gpu(0), lse.on_gpu(0));
  EXPECT_TRUE(all_near(merged[1], merged[0], 4 * epsilon(DType::float32)));
}

TEST(GpuAttention, AppendAndMergeEqualTheCpus) {
  for_each_seed(4, [](Random& random) {
    const int64_t size = random.pick({3, 8});
    const Tensor k = random_floats(random, random.float_dtype(), {5, 2, size});
    const std::vector<int64_t> held{3, 0};
    const std::vector<int64_t> gained{4, 1};
    int64_t page = 4;
    const Tensor table = Tensor(DType::int32, {2, 2}).fill([&] { return --page; });
    const auto cache = [&] { return Tensor(k.dtype, {4, 4, 2, size}); };
    const Tensor expected = cache();
    const Tensor found = cache();
    const Tensor values = cache();
    AppendKvArgs args{k, k, expected, values, held, gained, table};
    append_kv(args);
    const Tensor lengths = list_of(held);
    args.k_cache = found;
    if (random.chance(50)) args.device_cache_lens = lengths;
    send_to_gpu(args.k, args.v, args.k_cache, args.v_cache, args.page_table,
                args.device_cache_lens);
    append_kv(args);
    EXPECT_TRUE(all_near(found, expected, 0));

    const Tensor other = random_floats(random, k.dtype, k.shape);
    const auto lse = [&] { return random_floats(random, DType::float32, {5, 2}); };
    const std::array logs{lse(), lse(), lse(), lse()};
    write_element(logs[0], 0, INFINITY);
    std::array<AttentionState, 2> states{{{k, logs[0]}, {other, logs[1]}}};
    const std::array merged{Tensor(k.dtype, k.shape), Tensor(k.dtype, k.shape)};
    merge_attention(states, merged[0], logs[2]);
    for (AttentionState& state : states) send_to_gpu(state.out, state.lse);
    merge_attention(states, merged[1].on_gpu(0), logs[3].on_gpu(0));
    EXPECT_TRUE(all_near(merged[1], merged[0], 4 * epsilon(k.dtype)));
    EXPECT_TRUE(all_near(logs[3], logs[2], 4 * epsilon(DType::float32)));
  });
}

}  // namespace
}  // namespace tilery::test
