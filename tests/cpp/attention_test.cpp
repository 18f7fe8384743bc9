#include <cmath>
#include <cstring>
#include <numeric>

#include "ops/attention/reference.hpp"
#include "support.hpp"

namespace tilery::test {
namespace {

// A random call, with any mix of layouts and options.
class RandomCall {
 public:
  explicit RandomCall(Random& random) : random_(random) {
    const int64_t batch = random.between(1, 3);
    const bool long_keys = random.chance(25);
    for (int64_t i = 0; i < batch; ++i) {
      q_lens_.push_back(
          random.pick<int64_t>({0, 1, 1, 2, 3, random.between(4, long_keys ? 20 : 90)}));
      kv_lens_.push_back(random.chance(8) ? 0 : random.between(1, long_keys ? 4500 : 200));
      kv_starts_.push_back(random.between(0, kv_lens_.back()));
    }
    const int64_t kv_heads = random.between(1, 2);
    const int64_t q_heads = kv_heads * random.pick({1, 2, 3, 4, 7, long_keys ? 1 : 50});
    const int64_t size = random.pick({1, 7, 16, 33, 56, long_keys ? 24 : 128});
    const int64_t value_size = random.chance(70) ? size : random.between(1, 80);
    dtype = random.float_dtype();

    q_shape_ = shape_for(q_lens_, q_heads);
    args.q = random_tensor(q_shape_, size);
    const std::vector<int64_t> kv_shape =
        random.chance(40) ? make_pages(kv_heads) : shape_for(kv_lens_, kv_heads);
    args.k = random_tensor(kv_shape, size);
    args.v = random_tensor(kv_shape, value_size);
    args.q_lens = q_lens_;
    args.kv_lens = kv_lens_;
    args.causal = random.pick({Causal::none, Causal::bottom_right, Causal::top_left});
    if (random.chance(30)) args.window = {random.between(-1, 700), random.between(-1, 9)};
    if (random.chance(20)) args.kv_starts = kv_starts_;
    if (random.chance(20)) args.softcap = random.pick({0.5, 30.0});
    if (random.chance(20)) args.scale = random.pick({0.0, -0.2, 0.1});
    if (random.chance(20)) {
      const Dims shape{batch, random.pick<int64_t>({1, q_heads}), longest(q_lens_),
                       longest(kv_lens_)};
      args.mask =
          tensors_.emplace_back(DType::boolean, shape).fill([&] { return random.chance(60); });
    }
  }

  std::pair<Tensor, Tensor> new_outputs(DType out_dtype) {
    const Tensor out(out_dtype, with_last(q_shape_, args.v.shape.back()));
    const Tensor lse(DType::float32, Dims(q_shape_));
    args.out = out;
    args.lse = lse;
    return {out, lse};
  }

  AttentionArgs args;
  DType dtype;

 private:
  static int64_t longest(const std::vector<int64_t>& lens) {
    return *std::max_element(lens.begin(), lens.end());
  }

  static Dims with_last(std::vector<int64_t> shape, int64_t size) {
    shape.push_back(size);
    return Dims(shape);
  }

  std::vector<int64_t> shape_for(const std::vector<int64_t>& lens, int64_t heads) {
    if (random_.chance(50)) return {std::ssize(lens), longest(lens), heads};
    return {std::accumulate(lens.begin(), lens.end(), int64_t{0}), heads};
  }

  std::vector<int64_t> make_pages(int64_t heads) {
    const int64_t page_size = random_.pick({1, 3, 16});
    const Dims shape{std::ssize(kv_lens_), ceil_div(longest(kv_lens_), page_size)};
    const int64_t pages = shape[1] + 1;
    args.page_table =
        tensors_.emplace_back(random_.pick({DType::int32, DType::int64}), shape).fill([&] {
          return random_.between(0, pages - 1);
        });
    return {pages, page_size, heads};
  }

  TensorView random_tensor(const std::vector<int64_t>& shape, int64_t size) {
    return tensors_.emplace_back(dtype, with_last(shape, size)).fill([&] {
      return random_.normal();
    });
  }

  Random& random_;
  std::vector<int64_t> q_lens_, kv_lens_, kv_starts_, q_shape_;
  std::vector<Tensor> tensors_;
};

TEST(AttentionKernels, MatchTheReferenceAndKeepTheirBitsOnAnyNumberOfCores) {
  for_each_isa_and_seed(150, [](Random& random) {
    RandomCall call(random);
    const auto [expected, expected_lse] = call.new_outputs(DType::float64);
    ops::attention::reference(call.args);

    Target target = random_cpu(random);
    const auto [out, lse] = call.new_outputs(call.dtype);
    run_checked(plan_attention(problem_of(call.args), target), call.args);
    // Values stay below 5. The weights and the result are each rounded by at most half a step of
    // the dtype, and a float32 score by some tens of its own.
    EXPECT_TRUE(all_near(out, expected, 5 * (epsilon(call.dtype) + 16 * epsilon(DType::float32))));
    EXPECT_TRUE(all_near(lse, expected_lse, 128 * epsilon(DType::float32)));

    target.cores = target.cores == 1 ? 29 : 1;
    const auto [again, lse_again] = call.new_outputs(call.dtype);
    run_checked(plan_attention(problem_of(call.args), target), call.args);
    EXPECT_TRUE(all_near(again, out, 0));
    EXPECT_TRUE(all_near(lse_again, lse, 0));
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
      EXPECT_TRUE(all_near(out, v, 0));
    }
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
