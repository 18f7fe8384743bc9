#include "ops/run.hpp"
#include "base/elements.hpp"
#include "ops/feeds_repeat/cpu/kernels.hpp"
#include "ops/feeds_repeat/plan.hpp"
#include "plan/execution.hpp"
#include "plan/geometry.hpp"

namespace tilery::ops::feeds_repeat {
namespace {

Job job_for(const FeedsRepeatArgs& args, int64_t row_elements, std::span<const int64_t> totals,
            const Box& box) {
  const int64_t element = size_of(args.feeds.dtype);
  const int64_t rows = args.feeds.shape[0];
  const auto* feeds = static_cast<const std::byte*>(args.feeds.data);
  const int64_t stride = args.feeds.strides[0] * element;
  Job job{.source = feeds + box.begin[kElement] * element,
          .source_stride = stride,
          .source_end = feeds + greater((rows - 1) * stride, 0) + row_elements * element,
          .row_bytes = along(box, kElement).size() * element,
          .repeats = args.repeats.data,
          .wide_repeats = args.repeats.dtype == DType::int64,
          .repeat_stride = args.repeats.strides[0],
          .out = static_cast<std::byte*>(args.out.data) +
                 (box.begin[kRow] * row_elements + box.begin[kElement]) * element,
          .out_rows = along(box, kRow).size()};
  if (rows == 0) return job;

  const int64_t run =
      std::upper_bound(totals.begin(), totals.end(), box.begin[kRow]) - totals.begin() - 1;
  job.input_rows = {run * kRowsPerTotal, rows};
  job.copies_done = box.begin[kRow] - totals[run];
  for (; !job.input_rows.empty(); ++job.input_rows.begin) {
    const int64_t count = integer_at(args.repeats, job.input_rows.begin);
    if (count > job.copies_done) break;
    job.copies_done -= count;
  }
  return job;
}

}  // namespace

void Checked::run(const Plan& plan, const Context& context) const {
  const auto& state = state_of<FeedsRepeatPlan>(plan, kChecks);
  require_planned(kChecks, problem, state.problem);
  check_output(args);
  if (args.feeds.device != kOnHost) {
    return cuda::repeat(gpu::Execution(plan, args.feeds.device, context), state.gpu, args);
  }
  const Execution execution(plan, context);
  const Entries& kernels = state.cpu_kernel->entries(kChecks);

  const std::span totals(execution.common<int64_t>(state.running_totals),
                         ceil_div(problem.rows, kRowsPerTotal));
  Repeats{kChecks, args.repeats, args.output_size}.add_up(totals);

  execution.for_each_tile([&](int64_t tile, std::byte* scratch) {
    Box box = state.tiling.tiles[tile].box;
    const int64_t row_bytes = along(box, kElement).size() * size_of(problem.dtype);
    in_interruptible_pieces(along(box, kRow), row_bytes, [&](Range rows) {
      set_along(box, kRow, rows);
      Job job = job_for(args, problem.row_elements, totals, box);
      job.streaming = state.cpu_kernel->streaming;
      job.in_cache = state.in_cache;
      kernels.repeat(job, scratch + state.stage);
    });
  });
}

}  // namespace tilery::ops::feeds_repeat

void tilery::run(const Plan& plan, const FeedsRepeatArgs& args, const Context& context) {
  ops::feeds_repeat::resolve(args).run(plan, context);
}

void tilery::feeds_repeat(const FeedsRepeatArgs& args) {
  plan_and_run(ops::feeds_repeat::resolve(args));
}
