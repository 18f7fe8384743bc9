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
  // For a GPU: the plan serves every batch whose lengths are at most these, with any kv_starts.
  bool upper_bounds = false;
  std::optional<int64_t> max_queries{};  // A further bound, on the sum of q_lens.
  // Of k and v. The plan then has only the kernels for that. Default: any that q may have.
  std::optional<DType> cache_dtype{};
  // As in AttentionArgs, and only for a CPU.
  bool invariant = false;
  std::vector<int64_t> kv_origins{};
  int64_t shared_prefix = 0;
};

// Lengths that only a GPU knows: int32 or int64 [B]. They need a plan from upper bounds.
struct DeviceLengths {
  std::optional<TensorView> q_lens{};
  std::optional<TensorView> kv_lens{};
  std::optional<TensorView> kv_starts{};
};

// Tensors may have any strides, if their last axis is dense. k and v have q's dtype, or int8. On a
// CPU, they may also be float16 or bfloat16 if q is float32.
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
  // [H] or [B, H]. After the cap, a score loses its head's slope for each step off the diagonal.
  std::optional<TensorView> alibi_slopes{};
  std::optional<TensorView> sinks{};  // [H]: the score of one more key, whose value is zero.
  // For int8 k and v, which stand for k * k_scale and v * v_scale. Each is float32, and is
  // broadcast to k's shape less the last axis.
  std::optional<TensorView> k_scale{};
  std::optional<TensorView> v_scale{};
  DeviceLengths device_lengths{};  // Each in place of the list of its name.

  // These three are only for a CPU. They change the speed and the rounding, and nothing else.
  bool invariant = false;  // Gives each token the bits that it has when it is decoded alone.
  // The key that is each request's first token; negative if the cache has dropped that.
  std::optional<std::span<const int64_t>> kv_origins{};  // Default: kv_starts.
  int64_t shared_prefix = 0;  // All requests have their first keys, this many, in the same pages.
};

// The problem that these inputs pose. Outputs are not looked at. Lengths on a device are bounded
// by what the tensors can hold. `cache_dtype` is set only for an int8 cache.
TILERY_API AttentionProblem problem_of(const AttentionArgs& args);

TILERY_API Plan plan_attention(AttentionProblem problem, const Target& target = host_target());

// Allocates nothing. The plan must be for this problem. It supplies whichever of its lengths and
// options `args` leaves at their defaults.
TILERY_API void run(const Plan& plan, const AttentionArgs& args, const Context& context);

// Plans and runs, on default threads or the default stream, with a workspace of its own.
TILERY_API void attention(const AttentionArgs& args);

// New tokens on their way into a cache.
struct AppendKvArgs {
  TensorView k;  // Packed [tokens, Hkv, D], or padded [B, S, Hkv, D].
  TensorView v;
  MutableTensorView k_cache;  // Padded [B, capacity, Hkv, D], or pages. Of k's dtype, or int8.
  MutableTensorView v_cache;
  std::span<const int64_t> cache_lens{};               // What each request holds so far.
  std::optional<std::span<const int64_t>> new_lens{};  // Default: all there is.
  std::optional<TensorView> page_table{};
  // For an int8 cache: float32, with the cache's shape less the last axis. Each new row writes
  // its own. Fixed scales are only read, may be broadcast, and clip what they cannot reach.
  std::optional<MutableTensorView> k_scale{};
  std::optional<MutableTensorView> v_scale{};
  bool fixed_scales = false;
  std::optional<TensorView> device_cache_lens{};  // On a GPU, in place of cache_lens.
  // For an int8 cache: float32 [D] or [Hkv, D], taken off each key before it is rounded.
  std::optional<TensorView> k_offset{};
  // On a CPU: turns each new key by its place in the cache. Each table is [positions, pairs], of
  // k's dtype or float32. Elements past the pairs stay as they are.
  std::optional<TensorView> rotary_cos{};
  std::optional<TensorView> rotary_sin{};
  bool rotary_interleaved = true;  // A pair is two neighbours. If not, they lie `pairs` apart.
  std::optional<MutableTensorView> q{};  // As k, with any heads. Turned likewise, in place.
};

// Writes each request's new tokens after those that it has.
TILERY_API void append_kv(const AppendKvArgs& args, const Context& context = {});

// The results of attention over some of the keys.
struct AttentionState {
  TensorView out;  // [..., D]
  TensorView lse;  // float32 [...]. Where it is infinite, the row has seen no key.
};

// Gives the results over all the states' keys together.
TILERY_API void merge_attention(std::span<const AttentionState> states,
                                const MutableTensorView& out, const MutableTensorView& lse,
                                const Context& context = {});

}  // namespace tilery
