#include "bindings/c/context.hpp"
#include "ops/attention/plan.hpp"

using namespace tilery;
using namespace tilery::c;

namespace {

Causal causal_of(const Call& call, int64_t code) {
  call.in_range("causal", code, TILERY_CAUSAL_NONE, TILERY_CAUSAL_TOP_LEFT);
  return static_cast<Causal>(code);
}

Window window_of(const int64_t* sides) {
  return sides != nullptr ? Window{sides[0], sides[1]} : Window{};
}

// At most one of the two is set.
struct Lengths {
  std::optional<std::span<const int64_t>> on_host{};
  std::optional<TensorView> on_device{};
};

Lengths lengths_of(const Call& call, std::string_view name, const TileryTensor* given) {
  if (given == nullptr) return {};
  const TensorView lengths = call.tensor(name, given);
  if (lengths.device != kOnHost) return {.on_device = lengths};
  call.rank(name, lengths, 1, "[batch]");
  call.dtype(name, lengths.dtype, {DType::int64});
  call.dense(name, lengths);
  return {.on_host = std::span(static_cast<const int64_t*>(lengths.data), lengths.shape[0])};
}

AttentionArgs read_args(const Call& call, const TileryAttentionArgs* args) {
  const TileryAttentionArgs given = call.read("args", args);
  const Lengths q_lens = lengths_of(call, "q_lens", given.q_lens);
  const Lengths kv_lens = lengths_of(call, "kv_lens", given.kv_lens);
  const Lengths kv_starts = lengths_of(call, "kv_starts", given.kv_starts);
  const Lengths kv_origins = lengths_of(call, "kv_origins", given.kv_origins);
  call.require(!kv_origins.on_device, "kv_origins has no GPU kernel");
  AttentionArgs own{.q = call.tensor("q", given.q),
                    .k = call.tensor("k", given.k),
                    .v = call.tensor("v", given.v),
                    .out = call.tensor("out", given.out),
                    .lse = call.optional("lse", given.lse),
                    .q_lens = q_lens.on_host,
                    .kv_lens = kv_lens.on_host,
                    .page_table = call.optional("page_table", given.page_table),
                    .causal = causal_of(call, given.causal),
                    .window = window_of(given.window),
                    .kv_starts = kv_starts.on_host,
                    .mask = call.optional("mask", given.mask),
                    .alibi_slopes = call.optional("alibi_slopes", given.alibi_slopes),
                    .sinks = call.optional("sinks", given.sinks),
                    .k_scale = call.optional("k_scale", given.k_scale),
                    .v_scale = call.optional("v_scale", given.v_scale),
                    .device_lengths = {q_lens.on_device, kv_lens.on_device, kv_starts.on_device},
                    .invariant = given.invariant != 0,
                    .kv_origins = kv_origins.on_host,
                    .shared_prefix = given.shared_prefix};
  if (given.softcap != nullptr) own.softcap = *given.softcap;
  if (given.scale != nullptr) own.scale = *given.scale;
  return own;
}

}  // namespace

TileryStatus tilery_plan_attention(const TileryAttentionProblem* problem,
                                   const TileryTarget* target, TileryPlan** plan) {
  return create("attention", plan, [&](const Call& call) {
    const TileryAttentionProblem given = call.read("problem", problem);
    const auto per_request = [&](std::string_view name, const int64_t* first) {
      const std::span values = call.list(name, first, given.num_requests);
      return std::vector(values.begin(), values.end());
    };
    AttentionProblem own{.q_lens = per_request("q_lens", given.q_lens),
                         .kv_lens = per_request("kv_lens", given.kv_lens),
                         .q_heads = given.q_heads,
                         .kv_heads = given.kv_heads,
                         .head_dim = given.head_dim,
                         .dtype = call.dtype_of("problem", given.dtype),
                         .causal = causal_of(call, given.causal),
                         .window = window_of(given.window),
                         .upper_bounds = given.upper_bounds != 0,
                         .invariant = given.invariant != 0,
                         .shared_prefix = given.shared_prefix};
    if (given.value_dim != 0) own.value_dim = given.value_dim;
    if (given.kv_starts != nullptr) own.kv_starts = per_request("kv_starts", given.kv_starts);
    if (given.kv_origins != nullptr) own.kv_origins = per_request("kv_origins", given.kv_origins);
    if (given.max_queries != 0) own.max_queries = given.max_queries;
    if (given.cache_dtype != 0) own.cache_dtype = call.dtype_of("the cache", given.cache_dtype);
    return plan_attention(std::move(own), target_or_host(target));
  });
}

TileryStatus tilery_plan_attention_for(const TileryAttentionArgs* args, const TileryTarget* target,
                                       TileryPlan** plan) {
  return create("attention", plan, [&](const Call& call) {
    return ops::attention::resolve(read_args(call, args)).plan(target_or_host(target));
  });
}

TileryStatus tilery_attention(const TileryPlan* plan, const TileryAttentionArgs* args,
                              const TileryContext* context) {
  return guarded("attention", [&](const Call& call) {
    AttentionArgs own = read_args(call, args);
    if (plan != nullptr) ops::attention::fill_in(own, plan->value);
    run_operator({call, context}, plan, ops::attention::resolve(own));
  });
}

TileryStatus tilery_append_kv(const TileryAppendKvArgs* args, const TileryContext* context) {
  return guarded("append_kv", [&](const Call& call) {
    const TileryAppendKvArgs given = call.read("args", args);
    const Lengths held = lengths_of(call, "cache_lens", &call.at("cache_lens", given.cache_lens));
    const Lengths added = lengths_of(call, "new_lens", given.new_lens);
    call.require(!added.on_device, "new_lens is on a GPU, but must be on the CPU");
    append_kv({.k = call.tensor("k", given.k),
               .v = call.tensor("v", given.v),
               .k_cache = call.tensor("k_cache", given.k_cache),
               .v_cache = call.tensor("v_cache", given.v_cache),
               .cache_lens = held.on_host.value_or(std::span<const int64_t>()),
               .new_lens = added.on_host,
               .page_table = call.optional("page_table", given.page_table),
               .k_scale = call.optional("k_scale", given.k_scale),
               .v_scale = call.optional("v_scale", given.v_scale),
               .fixed_scales = given.fixed_scales != 0,
               .device_cache_lens = held.on_device,
               .k_offset = call.optional("k_offset", given.k_offset),
               .rotary_cos = call.optional("rotary_cos", given.rotary_cos),
               .rotary_sin = call.optional("rotary_sin", given.rotary_sin),
               .rotary_interleaved = given.rotary_in_halves == 0,
               .q = call.optional("q", given.q)},
              LentContext(call, context).get());
  });
}

TileryStatus tilery_merge_attention(const TileryTensor* outs, const TileryTensor* lses,
                                    int64_t count, const TileryTensor* out, const TileryTensor* lse,
                                    const TileryContext* context) {
  return guarded("merge_attention", [&](const Call& call) {
    const TileryTensor* next_lse = call.list("lses", lses, count).data();
    std::vector<AttentionState> states;
    for (const TileryTensor& part : call.list("outs", outs, count)) {
      states.push_back({call.tensor("outs", &part), call.tensor("lses", next_lse++)});
    }
    merge_attention(states, call.tensor("out", out), call.tensor("lse", lse),
                    LentContext(call, context).get());
  });
}
