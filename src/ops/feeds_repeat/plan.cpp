// Gives each core an equal share of the *output*. Sharing out input rows would leave one core with
// nearly all the work whenever a single row has a large count, and the plan needs no counts at all.
#include "ops/feeds_repeat/plan.hpp"

#include "gpu/sort.hpp"
#include "ops/feeds_repeat/cpu/kernels.hpp"
#include "plan/split.hpp"
#include "target/catalogue.hpp"

namespace tilery::ops::feeds_repeat {
namespace {

// Bytes that take about as long to write as a thread takes to wake.
constexpr double kThreadCost = 128 << 10;

// Counts stream through a small buffer of their own, so there may be any number of them.
void lay_out_ascend_buffers(const FeedsRepeatProblem& problem, Tiling& tiling) {
  constexpr int64_t kCopies = 2;  // One piece loads while the other is stored.
  const int64_t ub_bytes = tiling.target.bytes_of("ub");
  const int64_t element = size_of(problem.dtype);
  const int64_t count_bytes = clamp(round_down(ub_bytes / 16, kUbAlignBytes), kUbAlignBytes, 8192);
  const int64_t room = round_down(greater(ub_bytes - count_bytes, 0) / kCopies, kUbAlignBytes);
  const int64_t data_bytes =
      greater(lesser(round_up(problem.row_elements * element, kUbAlignBytes), room), kUbAlignBytes);
  tiling.block = {1, data_bytes / element};
  tiling.buffers = {{"ub", "row piece", data_bytes, kCopies}, {"ub", "counts", count_bytes, 1}};
}

void lay_out_gpu_blocks(FeedsRepeatPlan& plan) {
  constexpr int64_t kMostRows = 2048;  // Their sources take 16 KB, which leaves room for 8 blocks.
  const FeedsRepeatProblem& problem = plan.problem;
  const int64_t element = size_of(problem.dtype);
  cuda::Layout& layout = plan.gpu;
  layout.block_bytes = clamp(problem.row_elements * element, element, cuda::kBlockBytes);
  layout.block_rows = lesser(cuda::kBlockBytes / layout.block_bytes, kMostRows);
  layout.ends = plan.add_shared(8 * problem.rows);
  layout.scan = plan.add_shared(gpu::scan_scratch_bytes(problem.rows));
  plan.tiling.block = {layout.block_rows, layout.block_bytes / element};
  plan.tiling.buffers = {{"shared", "source rows", 8 * (2 + layout.block_rows), 1}};
  layout.blocks = gpu::split_into_blocks(plan.tiling, {kRow, kElement});
}

}  // namespace
}  // namespace tilery::ops::feeds_repeat

tilery::Plan tilery::plan_feeds_repeat(const FeedsRepeatProblem& problem, const Target& target) {
  using namespace ops::feeds_repeat;
  validate(problem);
  auto plan = std::make_shared<FeedsRepeatPlan>();
  plan->problem = problem;
  Tiling& tiling = plan->tiling =
      begin_tiling(kChecks, target, CoreKind::vector, space_of(problem));
  if (target.kind == TargetKind::cuda) {
    lay_out_gpu_blocks(*plan);
    return finish_plan(std::move(plan));
  }
  plan->running_totals = plan->add_shared(8 * ceil_div(problem.rows, kRowsPerTotal));
  if (target.kind == TargetKind::cpu) {
    plan->stage = plan->add_scratch("stage", kScratchBytes);
  } else {
    lay_out_ascend_buffers(problem, tiling);
  }

  // Rows are cut only when there are too few of them to balance the cores.
  const int64_t element = size_of(problem.dtype);
  const int64_t granule = (target.kind == TargetKind::cpu ? kLineBytes : kUbAlignBytes) / element;
  const bool cut_rows = problem.output_size < 64 * tiling.cores;
  tiling.space.axes[kElement].align = granule;
  split_evenly(tiling, cut_rows ? std::vector<int>{kRow, kElement} : std::vector<int>{kRow},
               {1, granule}, static_cast<double>(element), kThreadCost);
  return finish_plan(std::move(plan));
}
