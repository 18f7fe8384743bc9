#include "ops/run.hpp"
#include "base/elements.hpp"
#include "ops/feeds_repeat/cpu/kernels.hpp"
#include "ops/feeds_repeat/plan.hpp"
#include "plan/execution.hpp"
#include "plan/geometry.hpp"

namespace tilery::ops::feeds_repeat {
namespace {

// Checks the repeats, and notes how many output rows come before each run of input rows.
template <class Count>
void add_up_repeats(const FeedsRepeatArgs& args, std::span<int64_t> totals) {
  const auto* counts = static_cast<const Count*>(args.repeats.data);
  const int64_t stride = args.repeats.strides[0];
  int64_t total = 0;
  bool checked = false;
  for (int64_t run = 0; run < std::ssize(totals); ++run) {
    totals[run] = total;
    const int64_t end = lesser((run + 1) * kRowsPerTotal, args.repeats.shape[0]);
    uint64_t sum = 0;
    uint64_t all_bits = 0;
    for (int64_t row = run * kRowsPerTotal; row < end; ++row) {
      const auto count = static_cast<uint64_t>(int64_t{counts[row * stride]});
      sum += count;
      all_bits |= count;
    }
    total = static_cast<int64_t>(static_cast<uint64_t>(total) + sum);
    // Counts below 2^48 are not negative, and their sum has not wrapped.
    if (!checked && (all_bits >> 48 != 0 || total > args.output_size)) {
      check_repeats(args);
      checked = true;
    }
  }
}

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
  kChecks.as_planned("rows", problem.rows, state.problem.rows);
  kChecks.as_planned("row_elements", problem.row_elements, state.problem.row_elements);
  kChecks.as_planned("output_size", problem.output_size, state.problem.output_size);
  kChecks.as_planned("dtype", problem.dtype, state.problem.dtype);
  check_output(args);
  if (args.feeds.device != kOnHost) {
    return cuda::repeat(gpu::Execution(plan, args.feeds.device, context), state.gpu, args);
  }
  const Execution execution(plan, context);
  const Entries& kernels = state.cpu_kernel->entries(kChecks);

  const std::span totals(execution.common<int64_t>(state.running_totals),
                         ceil_div(problem.rows, kRowsPerTotal));
  (args.repeats.dtype == DType::int64 ? add_up_repeats<int64_t> : add_up_repeats<int32_t>)(args,
                                                                                           totals);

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
