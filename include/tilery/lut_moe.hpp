// Quantised experts: one product for rows that are sorted by expert, and a whole layer of a
// mixture of experts. Both run on the CPU. See docs/experts.md.
#pragma once

#include "tilery/lut_matmul.hpp"

namespace tilery {

// What a plan knows of some weights, beside their sizes. Each is as in LutMatmulProblem.
struct LutForm {
  int64_t bits = 0;
  LutGroup group;
  LutTableRange table_range{};
};

struct LutGroupedLinearProblem {
  int64_t m = 0;
  int64_t experts = 0;
  int64_t n = 0;
  int64_t k = 0;
  LutForm weights;
};

// Rows offsets[e] to offsets[e + 1] of out are lut_linear of those of x, with expert e. Rows that
// belong to no expert are zeros.
struct LutGroupedLinearArgs {
  TensorView x;                      // [M, K]: float32, float16 or bfloat16.
  LutWeights weights;                // [E, N, K]
  TensorView offsets;                // int32 or int64 [E + 1]: from 0 to M, and never falling.
  MutableTensorView out;             // [M, N], of x's dtype.
  std::optional<TensorView> bias{};  // [E, N], of any of those dtypes.
};

TILERY_API LutGroupedLinearProblem problem_of(const LutGroupedLinearArgs& args);
TILERY_API Plan plan_lut_grouped_linear(const LutGroupedLinearProblem& problem,
                                        const Target& target = host_target());
TILERY_API void run(const Plan& plan, const LutGroupedLinearArgs& args, const Context& context);
TILERY_API void lut_grouped_linear(const LutGroupedLinearArgs& args);

// How an expert joins its gate g and its up projection u. The first four give act(g) * u.
enum class Activation : uint8_t {
  silu,
  gelu,
  gelu_tanh,
  relu,
  // gpt-oss's: g * sigmoid(1.702 * g) * (u + 1), once g <= limit and |u| <= limit are enforced.
  swiglu_oai,
};

struct LutMoeProblem {
  int64_t tokens = 0;
  int64_t top_k = 0;
  int64_t experts = 0;
  int64_t hidden = 0;
  int64_t intermediate = 0;
  LutForm gate;
  LutForm up;
  LutForm down;
};

// out[t] = sum over j of topk_weights[t][j] * down(activation(gate(x[t]), up(x[t]))), each with
// expert topk_idx[t][j].
struct LutMoeArgs {
  TensorView x;             // [T, H]: float32, float16 or bfloat16.
  TensorView topk_idx;      // int32 or int64 [T, top_k]. -1 is no expert.
  TensorView topk_weights;  // [T, top_k], of any of those float dtypes, as are the biases.
  LutWeights gate;          // [E, I, H]
  LutWeights up;            // [E, I, H]
  LutWeights down;          // [E, H, I]
  MutableTensorView out;    // [T, H], of x's dtype.
  Activation activation = Activation::silu;
  float limit = 7;                        // Only swiglu_oai has one.
  std::optional<TensorView> gate_bias{};  // [E, I]
  std::optional<TensorView> up_bias{};    // [E, I]
  std::optional<TensorView> down_bias{};  // [E, H]
};

TILERY_API LutMoeProblem problem_of(const LutMoeArgs& args);
TILERY_API Plan plan_lut_moe(const LutMoeProblem& problem, const Target& target = host_target());
TILERY_API void run(const Plan& plan, const LutMoeArgs& args, const Context& context);
TILERY_API void lut_moe(const LutMoeArgs& args);

}  // namespace tilery
