// Each core gets whole sums, so that no order of adding depends on the plan. A plan cannot know the
// repeats, so it shares the rows out evenly; a thread whose rows are short helps the others.
#include "ops/feeds_repeat/grad/plan.hpp"

#include "gpu/sort.hpp"
#include "plan/geometry.hpp"
#include "plan/split.hpp"

namespace tilery::ops::feeds_repeat {
namespace {

void lay_out_gpu_sums(GradPlan& plan) {
  const FeedsRepeatProblem& problem = plan.problem;
  const int64_t elements = clamp(problem.row_elements, 1, cuda::kGradThreads);
  plan.add_kernel(kGpuGradKernel);
  cuda::Layout& layout = plan.gpu;
  layout.ends = plan.add_common(8 * problem.rows);
  layout.scan = plan.add_common(gpu::scan_scratch_bytes(problem.rows));
  plan.tiling.block = {cuda::kGradThreads / elements, elements};
  layout.blocks = gpu::split_into_blocks(plan.tiling, {kRow, kElement});
}

void lay_out_cpu_sums(GradPlan& plan) {
  constexpr double kWakingBytes = 128 << 10;  // Reading them takes as long as waking a thread.
  const FeedsRepeatProblem& problem = plan.problem;
  Tiling& tiling = plan.tiling;
  plan.cpu_kernel = &choose_grad_kernel(tiling.target);
  plan.add_kernel(*plan.cpu_kernel);
  plan.running_totals = plan.add_common(8 * ceil_div(problem.rows, kRowsPerTotal));
  const int64_t element = size_of(problem.dtype);
  const int64_t granule = tiling.space.axes[kElement].align = kLineBytes / element;
  const double copies =
      static_cast<double>(problem.output_size) / static_cast<double>(greater(problem.rows, 1));
  const bool cut_rows = problem.rows < 64 * tiling.cores;
  split_evenly(tiling, cut_rows ? std::vector<int>{kRow, kElement} : std::vector<int>{kRow},
               {1, granule}, static_cast<double>(element) * (1 + copies), kWakingBytes);
}

}  // namespace

void validate_grad(const FeedsRepeatProblem& problem) {
  kGradChecks.dtype("dtype", problem.dtype,
                    {DType::float64, DType::float32, DType::float16, DType::bfloat16});
  validate(problem);
  validate({0, problem.row_elements, problem.rows, problem.dtype});
}

Space grad_space(const FeedsRepeatProblem& problem) {
  return dense_space({{"row"}, {"element"}}, {problem.rows, problem.row_elements});
}

}  // namespace tilery::ops::feeds_repeat

tilery::Plan tilery::plan_feeds_repeat_grad(const FeedsRepeatProblem& problem,
                                            const Target& target) {
  using namespace ops::feeds_repeat;
  validate_grad(problem);
  kGradChecks.require(target.kind != TargetKind::ascend,
                      "the target must be a CPU or a GPU, but is '", target.name, "'");
  auto plan = std::make_shared<GradPlan>();
  plan->problem = problem;
  plan->tiling = begin_tiling(kGradChecks, target, CoreKind::vector, grad_space(problem));
  (target.kind == TargetKind::cuda ? lay_out_gpu_sums : lay_out_cpu_sums)(*plan);
  return finish_plan(std::move(plan));
}
