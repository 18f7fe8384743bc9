#include <cmath>
#include <numeric>

#include "ops/lut_matmul/experts/plan.hpp"
#include "support.hpp"

namespace tilery::test {
namespace {

Tensor normal(Random& random, DType dtype, const Dims& shape, double deviation = 1) {
  return Tensor(dtype, shape).fill([&] { return random.normal() * deviation; });
}

// Narrow and wide tables, and groups that are or are not whole grains, take different kernels.
LutWeights random_experts(Random& random, int64_t experts, int64_t n, int64_t k) {
  const Tensor weight = normal(random, DType::float32, {experts, n, k}, 1 / std::sqrt(k));
  return lut_quantize(weight, random.pick({2, 3, 4, 4, 8}), random.pick({32, 32, 128, 24}));
}

std::optional<Tensor> random_bias(Random& random, const LutWeights& weights) {
  if (random.chance(50)) return {};
  return normal(random, random.float_dtype(), {weights.experts(), weights.n()});
}

// Each expert as a plain matrix, for lut_linear.
class Matrices {
 public:
  Matrices(const LutWeights& weights, std::optional<Tensor> bias) : bias_(std::move(bias)) {
    for (int64_t e = 0; e < weights.experts(); ++e) matrices_.push_back(weights.expert(e));
  }

  Tensor times(int64_t expert, const TensorView& row) const {
    Tensor out(row.dtype, {matrices_[expert].n()});
    LutLinearArgs args{row, matrices_[expert], out};
    if (bias_) args.bias = row_of(*bias_, expert);
    lut_linear(args);
    return out;
  }

 private:
  std::vector<LutWeights> matrices_;
  std::optional<Tensor> bias_;
};

TensorView one_row(const TensorView& matrix, int64_t row) {
  return {row_start(matrix, row), matrix.dtype, {1, matrix.shape[1]}};
}

TEST(LutGroupedLinearKernels, GiveEachRowTheBitsOfLutLinearWithItsExpert) {
  for_each_isa_and_seed(20, [](Random& random) {
    const auto m = random.pick<int64_t>({0, 1, 5, random.between(6, 70)});
    const int64_t experts = random.between(1, 5);
    const int64_t n = random.between(1, 150);
    const LutWeights weights = random_experts(random, experts, n, random.between(1, 150));
    const std::optional<Tensor> bias = random_bias(random, weights);
    std::vector<int64_t> ends(experts + 1);
    for (int64_t& end : ends) end = random.pick<int64_t>({0, m, random.between(0, m)});
    std::ranges::sort(ends);
    const Tensor x = normal(random, random.float_dtype(), {m, weights.k()});
    const Tensor out(x.dtype, {m, n});
    const LutGroupedLinearArgs args{
        x, weights, {ends.data(), DType::int64, {experts + 1}}, out, bias};
    run_checked(plan_lut_grouped_linear(problem_of(args), random_cpu(random)), args);

    const Matrices matrices(weights, bias);
    for (int64_t row = 0; row < m; ++row) {
      const int64_t expert = std::ranges::upper_bound(ends, row) - ends.begin() - 1;
      const std::vector<double> expected = expert < 0 || expert == experts
                                               ? std::vector<double>(n)
                                               : matrices.times(expert, row_of(x, row)).values();
      for (int64_t i = 0; i < n; ++i) ASSERT_EQ(out[row * n + i], expected[i]) << "row " << row;
    }
  });
}

// With relu, lut_linear gives each expert's result exactly. Only the weighted sum rounds.
TEST(LutMoeKernels, AddUpLutLinearsResultsAndKeepATokensBitsInAnyBatch) {
  for_each_kernel("lut_moe", 20, [](Random& random) {
    const auto tokens = random.pick<int64_t>({0, 1, 2, random.between(3, 60)});
    const int64_t top_k = random.between(0, 4);
    const int64_t experts = random.between(1, 5);
    const int64_t hidden = random.between(1, 150);
    const int64_t inner = random.between(1, 150);
    const bool skewed = random.chance(40);
    const Tensor x = normal(random, random.float_dtype(), {tokens, hidden});
    const Tensor ids = Tensor(random.pick({DType::int32, DType::int64}), {tokens, top_k}).fill([&] {
      return skewed && random.chance(85) ? experts - 1 : random.between(-1, experts - 1);
    });
    const Tensor shares = normal(random, random.float_dtype(), ids.shape);
    const Tensor out(x.dtype, x.shape);
    LutMoeArgs args{.x = x,
                    .topk_idx = ids,
                    .topk_weights = shares,
                    .gate = random_experts(random, experts, inner, hidden),
                    .up = random_experts(random, experts, inner, hidden),
                    .down = random_experts(random, experts, hidden, inner),
                    .out = out,
                    .activation = Activation::relu};
    const auto with_bias = [&](const LutWeights& weights, std::optional<TensorView>& view) {
      const std::optional<Tensor> bias = random_bias(random, weights);
      view = bias;
      return Matrices(weights, bias);
    };
    const Matrices gate = with_bias(args.gate, args.gate_bias);
    const Matrices up = with_bias(args.up, args.up_bias);
    const Matrices down = with_bias(args.down, args.down_bias);
    run_checked(plan_lut_moe(problem_of(args), random_cpu(random)), args);

    for (int64_t token = 0; token < tokens; ++token) {
      int64_t next = token * hidden;
      const Tensor row = Tensor(DType::float32, {hidden}).fill([&] { return x[next++]; });
      std::vector<double> sums(hidden);
      std::vector<double> sizes(hidden);
      for (int64_t entry = token * top_k; entry < (token + 1) * top_k; ++entry) {
        const auto expert = static_cast<int64_t>(ids[entry]);
        if (expert < 0) continue;
        const Tensor gates = gate.times(expert, row);
        const Tensor ups = up.times(expert, row);
        for (int64_t i = 0; i < inner; ++i) write_element(ups, i, std::max(gates[i], 0.0) * ups[i]);
        const Tensor terms = down.times(expert, ups);
        for (int64_t i = 0; i < hidden; ++i) {
          sums[i] += shares[entry] * terms[i];
          sizes[i] += std::abs(shares[entry] * terms[i]);
        }
      }
      for (int64_t i = 0; i < hidden; ++i) {
        // 2^-24 is the step of float16 near 0.
        const double step = std::max(std::abs(sums[i]) * epsilon(x.dtype), 0x1p-24);
        ASSERT_NEAR(out[token * hidden + i], sums[i], step + sizes[i] * top_k * 0x1p-23)
            << "token " << token;
      }
    }

    if (tokens == 0) return;
    const int64_t token = random.between(0, tokens - 1);
    const Tensor alone(x.dtype, {1, hidden});
    args.x = one_row(x, token);
    args.topk_idx = one_row(ids, token);
    args.topk_weights = one_row(shares, token);
    args.out = alone;
    lut_moe(args);
    for (int64_t i = 0; i < hidden; ++i) ASSERT_EQ(alone[i], out[token * hidden + i]);
  });
}

double activated(Activation activation, double g, double u, double limit) {
  switch (activation) {
    case Activation::silu: return g / (1 + std::exp(-g)) * u;
    case Activation::gelu: return g * std::erfc(-g / std::sqrt(2)) / 2 * u;
    case Activation::gelu_tanh:
      return g * (1 + std::tanh(std::sqrt(2 / M_PI) * (g + 0.044715 * g * g * g))) / 2 * u;
    case Activation::relu: return std::max(g, 0.0) * u;
    case Activation::swiglu_oai: break;
  }
  g = std::min(g, limit);
  return g / (1 + std::exp(-1.702 * g)) * (std::clamp(u, -limit, limit) + 1);
}

TEST(LutMoeKernels, ActivateAsTheFormulasDoAndPassNaNOn) {
  using namespace ops::lut_matmul::experts;
  for_each_isa_and_seed(4, [](Random& random) {
    const LutForm form{4, {1, 32}};
    const Plan plan = plan_lut_moe({1, 1, 1, 1, 1, form, form, form});
    const RowEntries& rows = state_of<MoePlan>(plan, kMoeChecks).row_kernel->entries(kMoeChecks);
    for (const Activation activation : {Activation::silu, Activation::gelu, Activation::gelu_tanh,
                                        Activation::relu, Activation::swiglu_oai}) {
      const int64_t count = random.between(200, 300);
      const Tensor gates = Tensor(DType::float32, {count}).fill([&] {
        return random.normal() * random.pick({0.0, 1e-3, 1.0, 1.0, 3.0, 3.0, 100.0, 1e20});
      });
      const Tensor ups = normal(random, DType::float32, {count}, 3);
      write_element(gates, 0, NAN);
      write_element(ups, 1, NAN);
      const std::vector<double> before = gates.values();
      rows.activate(activation, 2.5F, static_cast<float*>(gates.data),
                    static_cast<const float*>(ups.data), count);
      EXPECT_TRUE(std::isnan(gates[0]) && std::isnan(gates[1]));
      for (int64_t i = 2; i < count; ++i) {
        // The factor between 0 and 1 is within 4 steps of float32, and the products add one more.
        const double most = std::abs(before[i]) * (std::abs(ups[i]) + 1);
        ASSERT_NEAR(gates[i], activated(activation, before[i], ups[i], 2.5), 5 * 0x1p-23 * most)
            << "activation " << static_cast<int>(activation) << " of " << before[i];
      }
    }
  });
}

TEST(LutMoePlans, AreSoundAndEvenAndDoNotGrowWithALongPrompt) {
  const LutForm form{4, {kInt64Max, 32}};
  for (const int64_t cores : {1, 2, 8, 12, 48}) {
    SCOPED_TRACE(testing::Message() << "cores=" << cores);
    Target target = host_target();
    target.cores = cores;
    for (const int64_t tokens : {512, 5000, 1'000'000}) {
      const Plan plan = plan_lut_moe({tokens, 6, 64, 2048, 1408, form, form, form}, target);
      EXPECT_TRUE(check(plan).empty());
      EXPECT_LT(plan.workspace_bytes(), (64 + 2 * cores) << 20);
      const std::vector<double> loads = core_loads(plan.tiling());
      const double mean = std::reduce(loads.begin(), loads.end()) / static_cast<double>(cores);
      EXPECT_LT(std::ranges::max(loads), 1.1 * mean);
    }
  }
}

TEST(LutMoe, RefusesTensorsOnAGpuByName) {
  Random random(0);
  const LutWeights weights = random_experts(random, 2, 8, 8);
  const Tensor x = normal(random, DType::float32, {1, 8});
  const Tensor ids = Tensor(DType::int32, {1, 8}).fill([] { return 0; });
  const LutMoeArgs args{x, ids.on_gpu(0), x, weights, weights, weights, Tensor(x.dtype, x.shape)};
  EXPECT_EQ(refusal([&] { lut_moe(args); }),
            "lut_moe: topk_idx is on cuda:0, but must be on the CPU; this call has no GPU kernel");
  EXPECT_EQ(refusal([&] { lut_grouped_linear({x.on_gpu(1), weights, ids, args.out}); }),
            "lut_grouped_linear: x is on cuda:1, but must be on the CPU; this call has no GPU "
            "kernel");
}

}  // namespace
}  // namespace tilery::test
