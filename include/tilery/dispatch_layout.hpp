// Where each token goes in a mixture of experts. See docs/dispatch_layout.md.
#pragma once

#include <optional>
#include <vector>

#include "tilery/context.hpp"
#include "tilery/plan.hpp"
#include "tilery/tensor.hpp"

namespace tilery {

struct DispatchLayoutProblem {
  int64_t num_tokens = 0;
  int64_t num_topk = 0;
  int64_t num_experts = 0;
  int64_t num_ranks = 0;
  bool uneven = false;  // A table will place the experts, so they need not divide among the ranks.
};

struct DispatchLayoutArgs {
  TensorView topk_idx;  // int32 or int64 [tokens, top_k]. -1 means no expert.
  int64_t num_experts = 0;
  int64_t num_ranks = 0;
  MutableTensorView per_rank;                // int32 [num_ranks]: tokens that need the rank.
  MutableTensorView per_expert;              // int32 [num_experts]: entries that name the expert.
  MutableTensorView is_token_in_rank;        // bool or int32 [tokens, num_ranks].
  bool ignore_invalid = false;               // Treat any id out of range as -1.
  std::optional<TensorView> expert_ranks{};  // int32 or int64 [num_experts]. Default: equal runs.
};

TILERY_API DispatchLayoutProblem problem_of(const DispatchLayoutArgs& args);
TILERY_API Plan plan_dispatch_layout(const DispatchLayoutProblem& problem,
                                     const Target& target = host_target());
TILERY_API void run(const Plan& plan, const DispatchLayoutArgs& args, const Context& context);
TILERY_API void dispatch_layout(const DispatchLayoutArgs& args);

struct DispatchSlotsArgs {
  TensorView topk_idx;
  int64_t num_experts = 0;
  std::optional<int64_t> num_ranks{};  // If given, rows are grouped by rank instead of by expert.
  std::optional<TensorView> expert_ranks{};
  int64_t alignment = 1;  // Each group is padded to a multiple of this many rows.
  bool ignore_invalid = false;
};

// Rows are in groups, and ascend by token within each.
struct DispatchSlots {
  int64_t width = 0;             // top_k, or num_ranks.
  std::vector<int32_t> slots;    // [tokens, width]: each entry's row, or -1.
  std::vector<int32_t> sources;  // [rows]: the inverse, as an index into `slots`; -1 for padding.
  std::vector<int32_t> offsets;  // [groups + 1]
  std::vector<int32_t> counts;   // [groups], less the padding.
};

TILERY_API DispatchSlots dispatch_slots(const DispatchSlotsArgs& args);

// The same into the caller's dense int32 tensors, as a GPU needs. The caller cannot know
// how many rows there will be, so `sources` has dispatch_slots_max_rows(args), and ends in padding.
struct DispatchSlotViews {
  MutableTensorView slots;
  MutableTensorView sources;
  MutableTensorView offsets;
  MutableTensorView counts;
};

TILERY_API int64_t dispatch_slots_max_rows(const DispatchSlotsArgs& args);
TILERY_API void dispatch_slots(const DispatchSlotsArgs& args, const DispatchSlotViews& out,
                               const Context& context = {});

struct PermuteArgs {
  TensorView x;      // [tokens, ...], of any dtype.
  TensorView slots;  // These two as in DispatchSlots.
  TensorView sources;
  MutableTensorView out;  // [rows, ...]. Padding is zeroed.
};

TILERY_API void permute(const PermuteArgs& args, const Context& context = {});

// Adds up each token's rows: in float32, in the order of its slots, and rounded once.
struct CombineArgs {
  TensorView rows;  // [rows, ...]: float32, float16 or bfloat16.
  TensorView slots;
  MutableTensorView out;                // [tokens, ...]
  std::optional<TensorView> weights{};  // Of any of those dtypes, in the shape of `slots`.
};

TILERY_API void combine(const CombineArgs& args, const Context& context = {});

// The gradients of a combine with weights. Without weights, combine and permute are each other's
// gradient. Either result may be left out, and with it the one input that only it needs.
struct CombineGradArgs {
  TensorView grad_out;  // [tokens, ...]
  TensorView slots;
  TensorView sources;
  std::optional<TensorView> weights{};
  std::optional<MutableTensorView> grad_rows{};  // Needs the weights. Padding is zeroed.
  std::optional<TensorView> rows{};
  std::optional<MutableTensorView> grad_weights{};  // Needs the rows. Dense, of any float dtype.
};

TILERY_API void combine_grad(const CombineGradArgs& args, const Context& context = {});

}  // namespace tilery
