#include "bindings/python/operators.hpp"
#include "ops/attention/merge.hpp"
#include "ops/attention/plan.hpp"
#include "ops/attention/reference.hpp"
#include "ops/attention/rotary.hpp"

namespace tilery::python {
namespace {

using namespace ops::attention;

Causal read_causal(const Fields& fields) {
  const nb::handle value = fields.find("causal");
  if (!value.is_valid() || !nb::isinstance<nb::str>(value)) {
    return fields.flag("causal") ? Causal::bottom_right : Causal::none;
  }
  if (fields.text("causal") != "top_left")
    fields.refuse("causal", value, "False, True or 'top_left'");
  return Causal::top_left;
}

Window read_window(const Fields& fields) {
  if (!fields.has("window")) return {};
  const std::vector<int64_t> sides = fields.integers("window", 2, "(left, right)");
  return {sides[0], sides[1]};
}

// Owns the lengths that its arguments point to.
struct Arguments : Pinned {
  explicit Arguments(Call& call) : args(read_inputs(call)) {
    const size_t results = call.flag("return_lse") ? 2 : 1;
    args.out = call.output(call.get("q"), args.q.dtype, checked.out_shape(), results);
    if (results == 2)
      args.lse = call.output(call.get("q"), DType::float32, checked.lse_shape(), results);
  }

  AttentionArgs read_inputs(Call& call) {
    AttentionArgs own{
        .q = call.tensor("q"),
        .k = call.tensor("k"),
        .v = call.tensor("v"),
        .out = {},
        .causal = read_causal(call),
        .window = read_window(call),
        .mask = call.optional_tensor("mask"),
        .softcap = call.number("softcap"),
        .scale = call.number("scale"),
        .alibi_slopes = call.optional_floats("alibi_slopes"),
        .sinks = call.optional_floats("sinks"),
        .k_scale = call.optional_floats("k_scale"),
        .v_scale = call.optional_floats("v_scale"),
        .device_lengths = {call.device_integers("q_lens"), call.device_integers("kv_lens"),
                           call.device_integers("kv_starts")},
        .invariant = call.flag("invariant"),
        .shared_prefix = call.integer("shared_prefix", 0)};
    if (!own.device_lengths.q_lens) own.q_lens = q_lens = call.optional_integers("q_lens");
    if (!own.device_lengths.kv_lens) own.kv_lens = kv_lens = call.optional_integers("kv_lens");
    if (!own.device_lengths.kv_starts)
      own.kv_starts = kv_starts = call.optional_integers("kv_starts");
    if (call.has("page_table")) own.page_table = call.index_tensor("page_table", DType::int64);
    kChecks.require(!call.device_integers("kv_origins"), "kv_origins has no GPU kernel");
    own.kv_origins = kv_origins = call.optional_integers("kv_origins");
    if (call.has("plan")) take_the_rest_from_plan(call, own);
    return own;
  }

  // Unlike C++, Python can tell an option that is left out from one that is turned off.
  static void take_the_rest_from_plan(const Call& call, AttentionArgs& own) {
    const AttentionArgs given = own;
    fill_in(own, call.object<Plan>("plan", "a tilery.Plan"));
    if (call.has("causal")) own.causal = given.causal;
    if (call.has("window")) own.window = given.window;
    if (call.has("invariant")) own.invariant = given.invariant;
    if (call.has("shared_prefix")) own.shared_prefix = given.shared_prefix;
  }

  std::optional<std::vector<int64_t>> q_lens;
  std::optional<std::vector<int64_t>> kv_lens;
  std::optional<std::vector<int64_t>> kv_starts;
  std::optional<std::vector<int64_t>> kv_origins;
  AttentionArgs args;
  Checked checked = resolve(args);
};

AttentionProblem read_problem(const Fields& fields) {
  const int64_t head_dim = fields.integer("head_dim");
  AttentionProblem problem{
      .q_lens = fields.integers("q_lens"),
      .kv_lens = fields.integers("kv_lens"),
      .q_heads = fields.integer("q_heads"),
      .kv_heads = fields.integer("kv_heads"),
      .head_dim = head_dim,
      .value_dim = fields.integer("value_dim", head_dim),
      .dtype = fields.has("dtype") ? fields.dtype("dtype") : DType::bfloat16,
      .causal = read_causal(fields),
      .window = read_window(fields),
      .kv_starts = fields.optional_integers("kv_starts").value_or(std::vector<int64_t>{}),
      .upper_bounds = fields.flag("upper_bounds"),
      .invariant = fields.flag("invariant"),
      .kv_origins = fields.optional_integers("kv_origins").value_or(std::vector<int64_t>{}),
      .shared_prefix = fields.integer("shared_prefix", 0)};
  if (fields.has("max_queries")) problem.max_queries = fields.integer("max_queries");
  if (fields.has("cache_dtype")) problem.cache_dtype = fields.dtype("cache_dtype");
  validate(problem);
  return problem;
}

nb::dict describe_problem(const Plan& plan) {
  const AttentionProblem& problem = state_of<AttentionPlan>(plan, kChecks).problem;
  nb::dict dict;
  dict["q_lens"] = to_python(problem.q_lens);
  dict["kv_lens"] = to_python(problem.kv_lens);
  dict["q_heads"] = problem.q_heads;
  dict["kv_heads"] = problem.kv_heads;
  dict["head_dim"] = problem.head_dim;
  dict["value_dim"] = value_dim_of(problem);
  dict["dtype"] = to_python(problem.dtype);
  dict["causal"] = problem.causal == Causal::top_left ? nb::object(nb::str("top_left"))
                                                      : nb::bool_(problem.causal != Causal::none);
  if (problem.window.left >= 0 || problem.window.right >= 0) {
    dict["window"] = to_python(Dims{problem.window.left, problem.window.right});
  }
  if (!problem.kv_starts.empty()) dict["kv_starts"] = to_python(problem.kv_starts);
  if (problem.upper_bounds) dict["upper_bounds"] = true;
  if (problem.max_queries) dict["max_queries"] = *problem.max_queries;
  if (problem.cache_dtype) dict["cache_dtype"] = to_python(*problem.cache_dtype);
  if (problem.invariant) dict["invariant"] = true;
  if (!problem.kv_origins.empty()) dict["kv_origins"] = to_python(problem.kv_origins);
  if (problem.shared_prefix != 0) dict["shared_prefix"] = problem.shared_prefix;
  return dict;
}

void append(nb::handle arguments) {
  Call call(Checks("append_kv", Devices::cpu_or_gpu), arguments);
  const TensorView k = call.tensor("k");
  const std::optional<TensorView> on_device = call.device_integers("cache_lens");
  const std::vector<int64_t> cache_lens =
      on_device ? std::vector<int64_t>{} : call.integers("cache_lens");
  call.checks().require(!call.device_integers("new_lens"),
                        "new_lens is on the GPU, but must be on the host");
  const std::optional<std::vector<int64_t>> new_lens = call.optional_integers("new_lens");
  const bool fixed = call.flag("fixed_scales");
  const auto scales = [&](const char* name) -> std::optional<MutableTensorView> {
    if (!call.has(name)) return std::nullopt;
    return fixed ? call.floats(name) : call.overwritten(name, call.get(name));
  };
  AppendKvArgs args{.k = k,
                    .v = call.tensor("v"),
                    .k_cache = call.overwritten("k_cache", call.get("k_cache")),
                    .v_cache = call.overwritten("v_cache", call.get("v_cache")),
                    .cache_lens = cache_lens,
                    .new_lens = new_lens,
                    .k_scale = scales("k_scale"),
                    .v_scale = scales("v_scale"),
                    .fixed_scales = fixed,
                    .device_cache_lens = on_device,
                    .k_offset = call.optional_floats("k_offset"),
                    .rotary_cos = call.optional_tensor("rotary_cos"),
                    .rotary_sin = call.optional_tensor("rotary_sin"),
                    .rotary_interleaved = call.flag("rotary_interleaved")};
  if (call.has("q")) args.q = call.overwritten("q", call.get("q"));
  if (call.has("page_table")) args.page_table = call.index_tensor("page_table", DType::int64);
  without_gil([&, stream = call.stream()] { append_kv(args, {.stream = stream}); });
}

nb::object merge(nb::handle arguments) {
  Call call(Checks("merge_attention", Devices::cpu_or_gpu), arguments);
  const nb::list pairs = call.list("states");
  std::vector<AttentionState> states;
  for (const nb::handle pair : pairs) {
    const std::string name = concat("states[", states.size(), "]");
    if (!is_list(pair) || nb::len(pair) != 2) call.refuse(name, pair, "a pair (o, lse)");
    states.push_back(
        {call.view(name + "'s o", pair[0], false), call.view(name + "'s lse", pair[1], false)});
  }
  check_states(states);
  const nb::object like = pairs[0][0];
  const MutableTensorView out = call.output(like, states[0].out.dtype, states[0].out.shape, 2);
  const MutableTensorView lse = call.output(like, DType::float32, states[0].lse.shape, 2);
  without_gil(
      [&, stream = call.stream()] { merge_attention(states, out, lse, {.stream = stream}); });
  return call.results();
}

nb::object rotated(nb::handle arguments) {
  Call call(Checks("flash_attn_with_kvcache", Devices::cpu_or_gpu), arguments);
  const TensorView x = call.tensor("x");
  rotate(call.checks(),
         {.x = x,
          .out = call.output(call.get("x"), x.dtype, x.shape),
          .cos = call.tensor("rotary_cos"),
          .sin = call.tensor("rotary_sin"),
          .positions = call.index_tensor("cache_seqlens", DType::int64),
          .advance = call.flag("advance"),
          .interleaved = call.flag("rotary_interleaved")},
         call.stream());
  return call.results();
}

}  // namespace

void bind_attention(nb::module_& module) {
  module.def("append_kv", append);
  module.def("merge_attention", merge);
  module.def("rotate", rotated);
  add_operator({
      .name = kChecks.op(),
      .run = [](Call& call) { return plan_and_run(call, Arguments(call).checked); },
      .reference =
          [](Call& call, int64_t step) {
            reference(Arguments(call).args, step);
            return call.results();
          },
      .plan = [](const Fields& problem,
                 const Target& target) { return plan_attention(read_problem(problem), target); },
      .describe = describe_problem,
      .space = [](const Fields& problem) { return space_of(read_problem(problem)); },
      .replay = [](const Fields& problem,
                   const Tiling& tiling) { return replay(read_problem(problem), tiling); },
  });
}

}  // namespace tilery::python
