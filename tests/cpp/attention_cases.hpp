#pragma once

#include <cmath>
#include <numeric>

#include "ops/attention/reference.hpp"
#include "support.hpp"

namespace tilery::test {

struct CallSizes {
  std::vector<int64_t> q_lens;
  std::vector<int64_t> kv_lens;
  int64_t kv_heads = 1;
  int64_t group = 1;
  int64_t head_dim = 0;
  int64_t value_dim = 0;
  DType dtype = DType::float32;
  bool int8_cache = false;
  int64_t shared_prefix = 0;            // No more than any of kv_lens.
  std::optional<DType> narrow_cache{};  // Under float32.
};

// A random call, with any mix of layouts and options.
class RandomCall {
 public:
  RandomCall(Random& random, const CallSizes& sizes)
      : dtype(sizes.dtype), random_(random), q_lens_(sizes.q_lens), kv_lens_(sizes.kv_lens) {
    const int64_t batch = std::ssize(q_lens_);
    const int64_t kv_heads = sizes.kv_heads;
    const int64_t q_heads = kv_heads * sizes.group;
    const int64_t size = sizes.head_dim;
    const int64_t value_size = sizes.value_dim;
    for (const int64_t length : kv_lens_) kv_starts_.push_back(random.between(0, length));

    q_shape_ = shape_for(q_lens_, q_heads);
    args.q = random_tensor(q_shape_, size);
    const std::vector<int64_t> kv_shape = random.chance(40) || sizes.shared_prefix > 0
                                              ? make_pages(kv_heads, sizes.shared_prefix)
                                              : shape_for(kv_lens_, kv_heads);
    if (sizes.int8_cache) {
      args.k = quantised_tensor(kv_shape, size, args.k_scale);
      args.v = quantised_tensor(kv_shape, value_size, args.v_scale);
    } else {
      dtype = sizes.narrow_cache.value_or(dtype);
      args.k = random_tensor(kv_shape, size);
      args.v = random_tensor(kv_shape, value_size);
      dtype = sizes.dtype;
    }
    args.shared_prefix = sizes.shared_prefix;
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
    args.lse = tensors_.emplace_back(lse);
    return {out, lse};
  }

  // Runs the call by `attend`, which writes the outputs of `args`, and compares with the reference.
  //
  // Each weight is rounded by at most half a step of the dtype, and so is the result. So the bound
  // follows the weighted mean of |V|: one fixed for the largest value would let long rows, whose
  // results are small, lose whole blocks of keys.
  std::pair<Tensor, Tensor> expect_the_reference(const std::function<void()>& attend) {
    const auto [expected, expected_lse] = new_outputs(DType::float64);
    ops::attention::reference(args);
    const Tensor mean_size = new_outputs(DType::float64).first;
    AttentionArgs of_sizes = args;
    int64_t next = 0;
    const double largest = args.v.dtype == DType::int8 ? 127 : INFINITY;
    const Tensor sizes = Tensor(args.v.dtype, args.v.shape).fill([&] {
      return std::min(std::abs(read_element(args.v, next++)), largest);
    });
    of_sizes.v = sizes;
    ops::attention::reference(of_sizes);

    const auto [out, lse] = new_outputs(dtype);
    attend();
    // A float32 score is off by some tens of its own steps.
    const double of_scores = 80 * epsilon(DType::float32);
    for (int64_t i = 0; i < out.size() && !testing::Test::HasFailure(); ++i) {
      const double rounding = epsilon(dtype) / 2 * (mean_size[i] + std::abs(expected[i]));
      EXPECT_NEAR(out[i], expected[i], rounding + of_scores) << "element " << i;
    }
    // Multiplying in integers rounds each element of a query by up to 2^-15 of its largest.
    const bool in_integers = args.k.dtype == DType::int8 && dtype != DType::float32;
    EXPECT_TRUE(
        all_near(lse, expected_lse, 128 * epsilon(DType::float32) + (in_integers ? 0x1p-15 : 0)));
    return {out, lse};
  }

  // Makes a few values, or their scales, NaN or infinite.
  void spoil_some_values() {
    const TensorView& values = args.v_scale ? *args.v_scale : args.v;
    const MutableTensorView to(const_cast<void*>(values.data), values.dtype, values.shape);
    const int64_t count = element_count(to.shape);
    for (int64_t i = 0; i < lesser(count, 3); ++i) {
      write_element(to, random_.between(0, count - 1), random_.pick({NAN, INFINITY}));
    }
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

  std::vector<int64_t> make_pages(int64_t heads, int64_t shared_keys) {
    const int64_t page_size = random_.pick({1, 3, 16});
    const Dims shape{std::ssize(kv_lens_), ceil_div(longest(kv_lens_), page_size)};
    const int64_t pages = shape[1] + 1;
    const Tensor& table = tensors_.emplace_back(random_.pick({DType::int32, DType::int64}), shape);
    int64_t next = 0;
    args.page_table = table.fill([&] {
      const int64_t slot = next % shape[1];
      const bool is_copy = next++ >= shape[1] && slot * page_size < shared_keys;
      return is_copy ? table[slot] : static_cast<double>(random_.between(0, pages - 1));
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

}  // namespace tilery::test
