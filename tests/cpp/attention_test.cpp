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
    const int64_t q_heads = kv_heads * random.pick({1, 2, 3, 4, 7, 11, long_keys ? 1 : 50});
    const int64_t size = random.pick({1, 7, 16, 33, 56, long_keys ? 24 : 128});
    const int64_t value_size = random.chance(70) ? size : random.between(1, 80);
    dtype = random.float_dtype();

    q_shape_ = shape_for(q_lens_, q_heads);
    args.q = random_tensor(q_shape_, size);
    const std::vector<int64_t> kv_shape =
        random.chance(40) ? make_pages(kv_heads) : shape_for(kv_lens_, kv_heads);
    if (random.chance(25)) {
      args.k = quantised_tensor(kv_shape, size, args.k_scale);
      args.v = quantised_tensor(kv_shape, value_size, args.v_scale);
    } else {
      args.k = random_tensor(kv_shape, size);
      args.v = random_tensor(kv_shape, value_size);
    }
    args.q_lens = q_lens_;
    args.kv_lens = kv_lens_;
    args.causal = random.pick({Causal::none, Causal::bottom_right, Causal::top_left});
    if (random.chance(30)) args.window = {random.between(-1, 700), random.between(-1, 9)};
    if (random.chance(20)) args.kv_starts = kv_starts_;
    if (random.chance(20)) args.softcap = random.pick({0.5, 30.0});
    if (random.chance(20)) args.scale = random.pick({0.0, -0.2, 0.1});
    if (random.chance(25)) {
      make_mask({batch, random.pick<int64_t>({1, q_heads}), longest(q_lens_), longest(kv_lens_)});
    }
    if (random.chance(20)) args.sinks = random_tensor({}, q_heads);
    if (random.chance(20)) {
      // Gentle enough that no score grows past a few units, which the tolerances count on.
      const double steepest = 4.0 / static_cast<double>(longest(q_lens_) + longest(kv_lens_) + 1);
      const Dims shape = random.chance(50) ? Dims{q_heads} : Dims{batch, q_heads};
      args.alibi_slopes = tensors_.emplace_back(DType::float32, shape).fill([&] {
        return steepest * static_cast<double>(random.between(0, 16)) / 16;
      });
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

  // Codes have few enough bits that their products with the scales are exact in bfloat16.
  TensorView quantised_tensor(std::vector<int64_t> shape, int64_t size,
                              std::optional<TensorView>& scales) {
    const Tensor codes = tensors_.emplace_back(DType::int8, with_last(shape, size)).fill([&] {
      return random_.between(-128, 127);
    });
    for (int64_t& length : shape) length = random_.chance(20) ? 1 : length;
    scales = tensors_.emplace_back(DType::float32, Dims(shape)).fill([&] {
      return 1.0 / random_.pick({64, 128, 512});
    });
    return codes;
  }

  // Speckled, or in runs long enough to hide whole blocks; and sometimes with strided keys.
  void make_mask(const Dims& shape) {
    const int64_t run = random_.pick({1, 150, 20'000});
    bool shown = true;
    TensorView mask = tensors_.emplace_back(DType::boolean, shape).fill([&] {
      if (random_.between(1, run) == 1) shown = random_.chance(60);
      return shown;
    });
    if (random_.chance(20)) mask.strides = {mask.strides[0], mask.strides[1], 1, shape[2]};
    args.mask = mask;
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

TEST(AttentionKernels, AppendRoundsEachRowToItsOwnScaleAndWritesNothingElse) {
  for_each_isa_and_seed(20, [](Random& random) {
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
