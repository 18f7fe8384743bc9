#include "ops/run.hpp"
#include "base/elements.hpp"
#include "ops/feeds_repeat/grad/plan.hpp"
#include "plan/geometry.hpp"

namespace tilery::ops::feeds_repeat {

CheckedGrad resolve(const FeedsRepeatGradArgs& args) {
  const TensorView& grad_out = args.grad_out;
  kGradChecks.rank("grad_out", grad_out, std::max(grad_out.rank(), 1), "[output_size, ...]");
  kGradChecks.dense("grad_out", grad_out, 1);
  kGradChecks.rank("repeats", args.repeats, 1, "[rows]");
  kGradChecks.dtype("repeats", args.repeats.dtype, {DType::int32, DType::int64});
  const FeedsRepeatProblem problem{.rows = args.repeats.shape[0],
                                   .row_elements = row_elements_of(grad_out),
                                   .output_size = grad_out.shape[0],
                                   .dtype = grad_out.dtype};
  validate_grad(problem);
  return {args, problem};
}

void CheckedGrad::run(const Plan& plan, const Context& context) const {
  const Checks& checks = kGradChecks;
  const auto& state = state_of<GradPlan>(plan, checks);
  require_planned(checks, problem, state.problem);
  checks.exactly("grad_feeds", args.grad_feeds, problem.dtype,
                 with_rows(args.grad_out.shape, problem.rows));
  checks.dense("grad_feeds", args.grad_feeds);
  checks.writable("grad_feeds", args.grad_feeds, {args.grad_out, args.repeats});
  if (device() != kOnHost)
    return cuda::add_up_copies(gpu::Execution(plan, device(), context), state.gpu, args);

  const Execution execution(plan, context);
  const GradEntries& kernels = state.cpu_kernel->entries(checks);
  const std::span totals(execution.common<int64_t>(state.running_totals),
                         ceil_div(problem.rows, kRowsPerTotal));
  Repeats{checks, args.repeats, problem.output_size}.add_up(totals);
  const int64_t element = size_of(problem.dtype);
  execution.for_each_tile([&](int64_t tile, std::byte*) {
    const Range rows = along(state.tiling.tiles[tile].box, kRow);
    const Range elements = along(state.tiling.tiles[tile].box, kElement);
    int64_t copy = totals[rows.begin / kRowsPerTotal];
    for (int64_t row = round_down(rows.begin, kRowsPerTotal); row < rows.begin; ++row)
      copy += integer_at(args.repeats, row);
    kernels.add_up({.dtype = problem.dtype,
                    .copies = row_start(args.grad_out, copy) + elements.begin * element,
                    .copy_stride = args.grad_out.strides[0],
                    .repeats = args.repeats.data,
                    .wide_repeats = args.repeats.dtype == DType::int64,
                    .repeat_stride = args.repeats.strides[0],
                    .rows = rows,
                    .elements = elements.size(),
                    .sums = row_start(args.grad_feeds, rows.begin) + elements.begin * element,
                    .sum_stride = problem.row_elements});
  });
}

}  // namespace tilery::ops::feeds_repeat

tilery::FeedsRepeatProblem tilery::problem_of(const FeedsRepeatGradArgs& args) {
  return ops::feeds_repeat::resolve(args).problem;
}

void tilery::run(const Plan& plan, const FeedsRepeatGradArgs& args, const Context& context) {
  ops::feeds_repeat::resolve(args).run(plan, context);
}

void tilery::feeds_repeat_grad(const FeedsRepeatGradArgs& args) {
  plan_and_run(ops::feeds_repeat::resolve(args));
}
