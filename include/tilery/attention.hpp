// Paged, variable-length, grouped-query flash attention. See docs/attention.md.
#pragma once

#include <optional>
#include <span>
#include <vector>

#include "tilery/context.hpp"
#include "tilery/plan.hpp"
#include "tilery/tensor.hpp"

namespace tilery {

// Where the diagonal lies when a request has fewer queries than keys, or more.
enum class Causal : uint8_t { none, bottom_right, top_left };

// How many keys a query sees on each side of the diagonal; -1 for all.
struct Window {
  int64_t left = -1;
  int64_t right = -1;
};

struct AttentionProblem {
  std::vector<int64_t> q_lens;
  std::vector<int64_t> kv_lens;
  int64_t q_heads = 0;
  int64_t kv_heads = 0;
  int64_t head_dim = 0;
  std::optional<int64_t> value_dim{};  // Default: head_dim.
  DType dtype = DType::bfloat16;
  Causal causal = Causal::none;
  Window window{};
  std::vector<int64_t> kv_starts{};  // Empty: all 0.
};

// Tensors may have any strides, if their last axis is dense.
struct AttentionArgs {
  TensorView q;           // Packed [tokens, H, D], or padded [B, S, H, D].
  TensorView k;           // The same with Hkv heads, or pages: [pages, page_size, Hkv, D].
  TensorView v;           // As k, but the last axis may differ.
  MutableTensorView out;  // q's shape, with v's last axis.
  std::optional<MutableTensorView> lse{};             // float32; q's shape less the last axis.
  std::optional<std::span<const int64_t>> q_lens{};   // Per request, not cumulative.
  std::optional<std::span<const int64_t>> kv_lens{};  // Default for both: all there is.
  std::optional<TensorView> page_table{};             // int32 or int64 [B, max_pages].
  Causal causal = Causal::none;
  Window window{};
  std::optional<std::span<const int64_t>> kv_starts{};  // Each request's first visible key.
  std::optional<TensorView> mask{};  // bool, true = visible; broadcast to [B, H, queries, keys].
  std::optional<double> softcap{};   // A score s becomes softcap * tanh(s / softcap).
  std::optional<double> scale{};     // Default: 1 / sqrt(D).
};

// The problem that these inputs pose. Outputs are not looked at.
TILERY_API AttentionProblem problem_of(const AttentionArgs& args);

TILERY_API Plan plan_attention(AttentionProblem problem, const Target& target = host_target());

// Allocates nothing. The plan must be for this problem.
TILERY_API void run(const Plan& plan, const AttentionArgs& args, const Context& context);

// Plans and runs, on default threads and the calling thread's workspace.
TILERY_API void attention(const AttentionArgs& args);

}  // namespace tilery
