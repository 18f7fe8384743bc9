#include "base/elements.hpp"
#include "gpu/plan_and_run.hpp"
#include "ops/feeds_repeat/cpu/kernels.hpp"
#include "ops/feeds_repeat/plan.hpp"
#include "plan/execution.hpp"
#include "plan/geometry.hpp"
#include "simd/dispatch.hpp"

namespace tilery {
namespace {

using namespace ops::feeds_repeat;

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

void run(const Plan& plan, const FeedsRepeatArgs& args, const Context& context) {
  const auto& state = state_of<FeedsRepeatPlan>(plan, kChecks);
  const FeedsRepeatProblem found = problem_of(args);
  kChecks.as_planned("rows", found.rows, state.problem.rows);
  kChecks.as_planned("row_elements", found.row_elements, state.problem.row_elements);
  kChecks.as_planned("output_size", found.output_size, state.problem.output_size);
  kChecks.as_planned("dtype", found.dtype, state.problem.dtype);
  check_output(args);
  if (args.feeds.device != kOnHost) {
    return cuda::repeat(gpu::Execution(plan, args.feeds.device, context), state.gpu, args);
  }
  const Execution execution(plan, context);

  const std::span totals(execution.shared<int64_t>(state.running_totals),
                         ceil_div(found.rows, kRowsPerTotal));
  (args.repeats.dtype == DType::int64 ? add_up_repeats<int64_t> : add_up_repeats<int32_t>)(args,
                                                                                           totals);

  const int64_t bytes = found.output_size * found.row_elements * size_of(found.dtype);
  const bool streaming = should_stream(bytes, state.tiling.target);
  with_kernels<Kernels>([&](auto kernels) {
    execution.for_each_tile([&](int64_t tile, std::byte* scratch) {
      Box box = state.tiling.tiles[tile].box;
      const int64_t row_bytes = along(box, kElement).size() * size_of(found.dtype);
      in_interruptible_pieces(along(box, kRow), row_bytes, [&](Range rows) {
        set_along(box, kRow, rows);
        Job job = job_for(args, found.row_elements, totals, box);
        job.streaming = streaming;
        job.in_cache = bytes <= state.tiling.target.shared_cache_bytes / 2;
        kernels.repeat(job, scratch + state.stage);
      });
    });
  });
}

void feeds_repeat(const FeedsRepeatArgs& args) {
  plan_and_run_on(args.feeds.device, args, plan_feeds_repeat);
}

}  // namespace tilery
