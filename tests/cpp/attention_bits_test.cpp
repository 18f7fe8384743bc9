// A token's bits, whichever other tokens are in the call and wherever its keys lie.
#include <cstring>

#include "ops/attention/cpu/key_chunks.hpp"
#include "support.hpp"

namespace tilery::test {
namespace {

// One causal request. Its tensors have room for padding before and after it.
class Sentence {
 public:
  Sentence(Random& random, int64_t queries)
      : random_(random),
        queries_(queries),
        keys_(queries + random.between(0, random.pick({3, 100, 100, 2200}))),
        dtype_(random.float_dtype()),
        kv_heads_(random.between(1, 2)),
        heads_(kv_heads_ * random.pick({1, 2, 3, 4, 7, keys_ < 200 ? 20 : 1})),
        size_(random.pick({7, 32, keys_ < 200 ? 80 : 20})),
        cache_dtype_(random.chance(30) ? DType::int8 : dtype_),
        q_(normal(dtype_, {1, queries + 2 * kPadding, heads_, size_})),
        k_(normal(cache_dtype_, {1, keys_ + 2 * kPadding, kv_heads_, size_})),
        v_(normal(cache_dtype_, k_.shape)),
        scales_(Tensor(DType::float32, leading_axes(k_.shape)).fill([&] {
          return 0.03 + 0.001 * random.normal();
        })),
        slopes_(Tensor(DType::float32, {heads_}).fill([&] { return 0.1 * random.normal(); })),
        has_terms_(random.chance(30)),
        window_(random.chance(30) ? random.between(0, 700) : -1) {}

  static constexpr int64_t kPadding = 150;

  struct Way {
    bool invariant = false;
    int64_t left_padding = 0;  // Of the keys, and of the queries too if they are all there.
    bool drops_old_keys = false;
    bool masks_padding = false;
  };

  // The bytes of `out` and `lse` for some of the queries, from one call.
  std::vector<std::string> rows(Range queries, const Way& way) const {
    const int64_t end_key = keys_ - queries_ + queries.end;
    const int64_t oldest =
        way.drops_old_keys && window_ >= 0 ? end_key - queries.size() - window_ : 0;
    const int64_t origin = oldest > 0 ? -oldest : way.left_padding;
    const int64_t spare = queries.size() == keys_ && !way.masks_padding ? way.left_padding : 0;
    const int64_t start = greater(origin, 0);
    const int64_t kv_len = end_key + origin;
    const int64_t q_len = spare + queries.size();
    const int64_t capacity = kv_len + random_.between(0, kPadding);

    const Tensor out(dtype_, {1, q_len, heads_, size_});
    const Tensor lse(DType::float32, {1, q_len, heads_});
    AttentionArgs args{.q = tokens(q_, queries.begin - spare, q_len),
                       .k = tokens(k_, -origin, capacity),
                       .v = tokens(v_, -origin, capacity),
                       .out = out,
                       .lse = lse,
                       .kv_lens = std::span(&kv_len, 1),
                       .causal = Causal::bottom_right,
                       .window = {window_, -1},
                       .invariant = way.invariant};
    int64_t key = 0;
    const Tensor mask = Tensor(DType::boolean, {capacity}).fill([&] { return key++ >= start; });
    if (way.masks_padding) args.mask = mask;
    if (way.masks_padding || origin < 0) args.kv_origins = std::span(&origin, 1);
    if (!way.masks_padding) args.kv_starts = std::span(&start, 1);
    if (cache_dtype_ == DType::int8)
      args.k_scale = args.v_scale = tokens(scales_, -origin, capacity);
    if (has_terms_) {
      args.alibi_slopes = args.sinks = slopes_;
      args.softcap = 20;
    }
    Target target = host_target();
    target.cores = target.vector_cores = random_.pick({1, 3, 40});
    run_checked(plan_attention(problem_of(args), target), args);

    std::vector<std::string> all;
    for (int64_t query = spare; query < q_len; ++query)
      all.push_back(bytes(out, query) + bytes(lse, query));
    return all;
  }

 private:
  Tensor normal(DType dtype, const Dims& shape) const {
    const double spread = dtype == DType::int8 ? 30 : 1;
    return Tensor(dtype, shape).fill([&] {
      const double value = spread * random_.normal();
      return dtype == DType::int8 ? std::round(std::clamp(value, -127.0, 127.0)) : value;
    });
  }

  static TensorView tokens(TensorView whole, int64_t first, int64_t count) {
    whole.data = static_cast<const std::byte*>(whole.data) +
                 (kPadding + first) * whole.strides[1] * size_of(whole.dtype);
    whole.shape[1] = count;
    return whole;
  }

  static std::string bytes(const Tensor& tensor, int64_t query) {
    const int64_t size = tensor.strides[1] * size_of(tensor.dtype);
    return {static_cast<const char*>(tensor.data) + query * size, static_cast<size_t>(size)};
  }

  Random& random_;
  int64_t queries_, keys_;
  DType dtype_;
  int64_t kv_heads_, heads_, size_;
  DType cache_dtype_;
  Tensor q_, k_, v_, scales_, slopes_;
  bool has_terms_;
  int64_t window_;
};

void expect_each_token_as_alone(Random& random, int64_t queries, bool invariant) {
  const Sentence sentence(random, queries);
  const std::vector<std::string> together = sentence.rows({0, queries}, {.invariant = invariant});
  for (int64_t first = 0; first < queries;) {
    const int64_t end = lesser(first + random.pick({1, 1, 2, 3, invariant ? 70 : 5}), queries);
    const std::vector<std::string> apart = sentence.rows(
        {first, end}, {.invariant = end - first > 16, .drops_old_keys = random.chance(50)});
    ASSERT_TRUE(std::equal(apart.begin(), apart.end(), together.begin() + first))
        << "queries " << first << " to " << end << " of " << queries;
    first = end;
  }
}

TEST(AttentionKernelBits, AreTheSameAloneAsAmongSixteenQueries) {
  for_each_isa_and_seed(60, [](Random& random) {
    expect_each_token_as_alone(random, random.chance(30) ? 16 : random.between(2, 16), false);
  });
}

TEST(AttentionKernelBits, AreTheSameInAnyChunkIfInvariant) {
  for_each_isa_and_seed(25, [](Random& random) {
    expect_each_token_as_alone(random, random.between(17, 200), true);
  });
}

TEST(AttentionKernelBits, DependOnNoPaddingAndOnNoKeyThatTheCacheHasDropped) {
  for_each_isa_and_seed(60, [](Random& random) {
    const Range queries{0, random.pick<int64_t>({1, 9, random.between(1, 130)})};
    const Sentence sentence(random, queries.size());
    const Sentence::Way way{.left_padding = random.between(1, Sentence::kPadding),
                            .drops_old_keys = random.chance(30),
                            .masks_padding = random.chance(40)};
    EXPECT_TRUE(sentence.rows(queries, way) == sentence.rows(queries, {}));
  });
}

TEST(KeyChunks, TileAllKeysInOrderAndStayFew) {
  const ops::attention::KeyChunks chunks{.origin = -77, .shift = 9, .octave_bits = 7};
  const int64_t last = chunks.chunk_of(kInt32Max);
  EXPECT_LT(last, 2200);
  for (int64_t chunk = 1; chunk <= last; ++chunk) {
    const int64_t first = chunks.first_key_of(chunk);
    ASSERT_EQ(chunks.chunk_of(first), chunk);
    ASSERT_EQ(chunks.chunk_of(first - 1), chunk - 1);
    ASSERT_EQ((first + 77) % 512, 0);
  }
}

}  // namespace
}  // namespace tilery::test
