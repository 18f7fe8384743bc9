#include "ops/lut_matmul/experts/problem.hpp"

#include "ops/lut_matmul/problem.hpp"
#include "plan/geometry.hpp"

namespace tilery::ops::lut_matmul::experts {
namespace {

constexpr std::array kActivationNames{"silu", "gelu", "gelu_tanh", "relu", "swiglu_oai"};

// The values that a pass keeps between its steps. As floats, and rounded, they still fit the
// memory that a thread keeps between calls.
constexpr int64_t kValuesInPass = 8 << 20;

// Each pass reads and decodes the weights again, which this many rows to an expert pay for.
constexpr int64_t kRowsWorthAPass = 64;

// So that the last pass is not a small one.
int64_t in_even_passes(int64_t count, int64_t most) {
  return greater(ceil_div(count, greater(ceil_div(count, most), 1)), 1);
}

Dims dims_of(const LutWeights& weights) { return {weights.experts(), weights.n(), weights.k()}; }

LutForm form_of(const LutWeights& weights) {
  return {weights.bits(), weights.group(), weights.table_range()};
}

void check_experts(const Checks& checks, std::string_view name, const LutWeights& weights,
                   std::string_view axes) {
  checks.reachable(name, weights.device());
  checks.require(weights.experts() > 0, name, " has shape ", Dims{weights.n(), weights.k()},
                 ", but must be ", axes, ", with a matrix for each expert");
}

void check_x(const Checks& checks, const TensorView& x, std::string_view axes,
             std::string_view name, const LutWeights& weights) {
  checks.rank("x", x, 2, axes);
  checks.float_dtype("x", x.dtype);
  checks.require(x.shape[1] == weights.k(), "x has shape ", x.shape, ", but ", name, " has shape ",
                 dims_of(weights), "; their last axes must be equal");
  checks.dense("x", x, 1);
}

void check_bias(const Checks& checks, std::string_view name, const std::optional<TensorView>& bias,
                const LutWeights& weights) {
  if (!bias) return;
  checks.float_dtype(name, bias->dtype);
  checks.exactly(name, *bias, bias->dtype, {weights.experts(), weights.n()});
  checks.dense(name, *bias, 1);
}

void check_form(const Checks& checks, std::string_view name, const LutForm& found,
                const LutForm& planned) {
  const Dims group{found.group.n, found.group.k};
  const Dims planned_group{planned.group.n, planned.group.k};
  checks.require(found.bits == planned.bits && group == planned_group, "the plan was made for ",
                 name, " of ", planned.bits, " bits in groups of ", planned_group,
                 ", but this call has ", found.bits, " bits in groups of ", group);
  const auto [lowest, highest] = planned.table_range;
  const LutTableRange own = found.table_range;
  checks.require(own.lowest >= lowest && own.highest <= highest, "the plan was made for ", name,
                 " with tables from ", lowest, " to ", highest, ", but this call's run from ",
                 own.lowest, " to ", own.highest);
}

void check_counts(const LutMoeProblem& problem) {
  kMoeChecks.in_range("tokens", problem.tokens, 0, kInt32Max);
  kMoeChecks.in_range("top_k", problem.top_k, 0, kInt32Max);
  kMoeChecks.in_range("tokens * top_k", problem.tokens * problem.top_k, 0, kInt32Max);
}

}  // namespace

Activation activation_named(std::string_view name) {
  for (size_t i = 0; i < kActivationNames.size(); ++i) {
    if (name == kActivationNames[i]) return static_cast<Activation>(i);
  }
  const std::vector<std::string> names(kActivationNames.begin(), kActivationNames.end());
  kMoeChecks.fail("activation is '", name, "', but must be ", one_of(names));
}

LutMatmulProblem product_of(int64_t m, int64_t n, int64_t k, const LutForm& form) {
  return {m, n, k, form.bits, form.group, form.table_range};
}

void validate(const LutGroupedLinearProblem& problem) {
  kGroupedChecks.in_range("experts", problem.experts, 1, kInt32Max);
  lut_matmul::validate(product_of(problem.m, problem.n, problem.k, problem.weights),
                       kGroupedChecks);
}

void validate(const LutMoeProblem& problem) {
  check_counts(problem);
  kMoeChecks.in_range("experts", problem.experts, 1, kInt32Max);
  kMoeChecks.in_range("hidden", problem.hidden, 0, kInt32Max);
  kMoeChecks.in_range("intermediate", problem.intermediate, 0, kInt32Max);
  for (const LutForm& form : {problem.gate, problem.up})
    lut_matmul::validate(product_of(0, problem.intermediate, problem.hidden, form), kMoeChecks);
  lut_matmul::validate(product_of(0, problem.hidden, problem.intermediate, problem.down),
                       kMoeChecks);
}

// Its rows are sorted already, so only one expert is in two passes.
int64_t rows_in_pass(const LutGroupedLinearProblem& problem) {
  return in_even_passes(problem.m, greater(kValuesInPass / greater(problem.k, 1), kRowsWorthAPass));
}

int64_t tokens_in_pass(const LutMoeProblem& problem) {
  const int64_t values = problem.hidden + problem.top_k * (problem.intermediate + 1);
  const int64_t worth = ceil_div(kRowsWorthAPass * problem.experts, greater(problem.top_k, 1));
  return in_even_passes(problem.tokens, greater(kValuesInPass / greater(values, 1), worth));
}

Space space_of(const LutGroupedLinearProblem& problem) {
  const int64_t rows = rows_in_pass(problem);
  return dense_space({{"pass"}, {"row"}, {"column"}}, {ceil_div(problem.m, rows), rows, problem.n});
}

Space space_of(const LutMoeProblem& problem) {
  const int64_t tokens = tokens_in_pass(problem);
  const auto region = [&](Stage stage, int64_t rows, int64_t columns) {
    return Region{box_of(
        {{0, ceil_div(problem.tokens, tokens)}, {0, rows}, {0, columns}, {stage, stage + 1}})};
  };
  return {{{"pass"}, {"row"}, {"column"}, {"stage"}},
          {region(kGateAndUp, tokens * problem.top_k, problem.intermediate),
           region(kDown, tokens, problem.hidden)}};
}

CheckedGrouped resolve(const LutGroupedLinearArgs& args) {
  const Checks& checks = kGroupedChecks;
  const LutWeights& weights = args.weights;
  check_experts(checks, "weights", weights, "[E, N, K]");
  check_x(checks, args.x, "[M, K]", "weights", weights);
  checks.in_range("M", args.x.shape[0], 0, kInt32Max);
  checks.dtype("offsets", args.offsets.dtype, {DType::int32, DType::int64});
  checks.require(args.offsets.shape == Dims{weights.experts() + 1}, "offsets has shape ",
                 args.offsets.shape, ", but must be [", weights.experts() + 1,
                 "]: where each expert begins, and where the last one ends");
  checks.view("offsets", args.offsets);
  check_bias(checks, "bias", args.bias, weights);
  return {args, {args.x.shape[0], weights.experts(), weights.n(), weights.k(), form_of(weights)}};
}

CheckedMoe resolve(const LutMoeArgs& args) {
  const Checks& checks = kMoeChecks;
  check_experts(checks, "gate", args.gate, "[E, I, H]");
  check_experts(checks, "up", args.up, "[E, I, H]");
  check_experts(checks, "down", args.down, "[E, H, I]");
  const Dims gate = dims_of(args.gate);
  checks.require(dims_of(args.up) == gate, "up has shape ", dims_of(args.up),
                 ", but must have gate's, which is ", gate);
  const Dims down{gate[0], gate[2], gate[1]};
  checks.require(dims_of(args.down) == down, "down has shape ", dims_of(args.down),
                 ", but must be ", down, ", since gate has shape ", gate);
  check_x(checks, args.x, "[tokens, H]", "gate", args.gate);

  const TensorView& ids = args.topk_idx;
  checks.rank("topk_idx", ids, 2, "[tokens, top_k]");
  checks.dtype("topk_idx", ids.dtype, {DType::int32, DType::int64});
  checks.require(ids.shape[0] == args.x.shape[0], "topk_idx has shape ", ids.shape, ", but x has ",
                 args.x.shape[0], " tokens");
  checks.float_dtype("topk_weights", args.topk_weights.dtype);
  checks.exactly("topk_weights", args.topk_weights, args.topk_weights.dtype, ids.shape);

  checks.in_range("activation", static_cast<int64_t>(args.activation), 0,
                  std::ssize(kActivationNames) - 1);
  checks.require(args.limit > 0, "limit is ", double{args.limit}, ", but must be above 0");
  check_bias(checks, "gate_bias", args.gate_bias, args.gate);
  check_bias(checks, "up_bias", args.up_bias, args.up);
  check_bias(checks, "down_bias", args.down_bias, args.down);
  const LutMoeProblem problem{.tokens = ids.shape[0],
                              .top_k = ids.shape[1],
                              .experts = gate[0],
                              .hidden = gate[2],
                              .intermediate = gate[1],
                              .gate = form_of(args.gate),
                              .up = form_of(args.up),
                              .down = form_of(args.down)};
  check_counts(problem);
  return {args, problem};
}

void check_against(const CheckedGrouped& call, const LutGroupedLinearProblem& planned) {
  const Checks& checks = kGroupedChecks;
  const LutGroupedLinearArgs& args = call.args;
  checks.as_planned("M", call.problem.m, planned.m);
  checks.as_planned("[E, N, K]", dims_of(args.weights),
                    Dims{planned.experts, planned.n, planned.k});
  check_form(checks, "weights", call.problem.weights, planned.weights);
  checks.exactly("out", args.out, args.x.dtype, {planned.m, planned.n});
  checks.dense("out", args.out, 1);
  checks.writable("out", args.out, {args.x, args.offsets, args.bias});
}

void check_against(const CheckedMoe& call, const LutMoeProblem& planned) {
  const Checks& checks = kMoeChecks;
  const LutMoeArgs& args = call.args;
  checks.as_planned("[tokens, top_k]", args.topk_idx.shape, Dims{planned.tokens, planned.top_k});
  checks.as_planned("[E, I, H]", dims_of(args.gate),
                    Dims{planned.experts, planned.intermediate, planned.hidden});
  check_form(checks, "gate", call.problem.gate, planned.gate);
  check_form(checks, "up", call.problem.up, planned.up);
  check_form(checks, "down", call.problem.down, planned.down);
  checks.exactly("out", args.out, args.x.dtype, args.x.shape);
  checks.dense("out", args.out, 1);
  checks.writable(
      "out", args.out,
      {args.x, args.topk_idx, args.topk_weights, args.gate_bias, args.up_bias, args.down_bias});
}

void copy_offsets(const CheckedGrouped& call, int32_t* to) {
  for (int64_t i = 0; i <= call.problem.experts; ++i) {
    const int64_t offset = integer_at(call.args.offsets, i);
    kGroupedChecks.require(offset >= 0 && offset <= call.problem.m, "offsets[", i, "] is ", offset,
                           ", but x has ", call.problem.m, " rows (valid: 0 to ", call.problem.m,
                           ")");
    if (i > 0 && offset < to[i - 1]) {
      kGroupedChecks.fail("offsets[", i, "] is ", offset, ", but must be at least offsets[", i - 1,
                          "], which is ", to[i - 1]);
    }
    to[i] = static_cast<int32_t>(offset);
  }
}

int32_t expert_at(const CheckedMoe& call, int64_t token, int64_t choice) {
  const int64_t id = integer_at(call.args.topk_idx, token, choice);
  const int64_t count = call.problem.experts;
  kMoeChecks.require(id >= -1 && id < count, "topk_idx[", token, "][", choice, "] is ", id,
                     ", but there are ", count, " experts (valid: 0 to ", count - 1,
                     ", or -1 for none)");
  return static_cast<int32_t>(id);
}

}  // namespace tilery::ops::lut_matmul::experts

// Both are for any tables, so that a plan from one layer's arguments serves the others.
tilery::LutGroupedLinearProblem tilery::problem_of(const LutGroupedLinearArgs& args) {
  LutGroupedLinearProblem problem = ops::lut_matmul::experts::resolve(args).problem;
  problem.weights.table_range = {};
  return problem;
}

tilery::LutMoeProblem tilery::problem_of(const LutMoeArgs& args) {
  LutMoeProblem problem = ops::lut_matmul::experts::resolve(args).problem;
  for (LutForm* form : {&problem.gate, &problem.up, &problem.down}) form->table_range = {};
  return problem;
}
