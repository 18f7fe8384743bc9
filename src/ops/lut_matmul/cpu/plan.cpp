#include "ops/lut_matmul/plan.hpp"
#include "plan/split.hpp"

namespace tilery::ops::lut_matmul {
namespace {

// Each run of rows decodes its weights again, so runs are shortened only to keep the cores even.
// Columns stay as they are: a narrower tile would take the widest kernel just as long.
int64_t longest_balanced_rows(const LutMatmulProblem& problem, const Tiling& tiling) {
  const int64_t strips = ceil_div(problem.n, kTileColumns);
  const double cost = volume(tiling.space.regions.front().box, 3);
  const int64_t cores = busy_cores(tiling, cost, kThreadCost);
  if (strips >= 10 * cores) return kRowGranule;  // One strip more is less than a tenth.
  const auto busiest = [&](int64_t rows) {
    return ceil_div(strips * ceil_div(problem.m, rows), cores) * lesser(rows, problem.m);
  };
  int64_t best = kRowGranule;
  // The heights of the kernels' register tiles.
  for (const int64_t rows : {4, 2}) {
    const bool uneven = 10 * busiest(best) * cores > 11 * strips * problem.m;
    if (uneven && busiest(rows) < busiest(best)) best = rows;
  }
  return best;
}

// A kernel reads `row_bytes` of each row of activations.
template <class State>
Point lay_out_blocks(State& plan, int64_t row_bytes) {
  const auto kernels = plan.cpu_kernels.all();
  std::for_each(kernels.rbegin(), kernels.rend(),
                [&](const Kernel* kernel) { plan.add_kernel(*kernel); });
  const Target& target = plan.tiling.target;
  ScratchLayout& layout = plan.scratch;
  // Activations take half of L2, and a slab of decoded weights half of L1, or at least one span.
  const int64_t rows = round_down(target.bytes_of("l2") / 2 / row_bytes, kRowGranule);
  layout.row_block = lesser(clamp(rows, kRowGranule, 20 * kRowGranule), greater(plan.problem.m, 1));
  if (std::ranges::any_of(kernels,
                          [](const auto* kernel) { return kernel->feed == Feed::slabs; })) {
    layout.depth_block = clamp(round_down(target.bytes_of("l1") / 2 / kTileColumns, 64), 64, 1024);
    layout.decoded = plan.add_scratch("decoded weights",
                                      greater(layout.depth_block, 2 * kLongestSpan) * kTileColumns);
  }
  layout.sums = plan.add_scratch("sums", (layout.row_block + 1) * kTileColumns * 4);
  plan.tiling.block = {layout.row_block, kTileColumns, layout.depth_block};
  return {longest_balanced_rows(plan.problem, plan.tiling), kTileColumns};
}

}  // namespace

Point lay_out_cpu_scratch(LutMatmulPlan& plan) {
  plan.cpu_kernels = {plan.problem, plan.tiling.target};
  const bool is_widened = plan.cpu_kernels.all().back()->sums == Sums::halves;
  const int64_t row_bytes = activation_stride(plan.problem.k, is_widened ? 2 : 1);
  const Point granule = lay_out_blocks(plan, row_bytes);
  ScratchLayout& layout = plan.scratch;
  layout.row_terms = plan.add_scratch("row terms", layout.row_block * 4);
  layout.activations = plan.add_scratch("activations", (layout.row_block + 1) * row_bytes);
  plan.rounded_offsets = plan.add_common(plan.problem.n * 4);
  return granule;
}

Point lay_out_cpu_scratch(LutLinearPlan& plan) {
  const LutMatmulProblem& problem = plan.problem;
  plan.cpu_kernels = {problem, plan.tiling.target};
  int64_t row_bytes = 0;
  int64_t read_bytes = kLineBytes;
  for (const CpuKernel<LinearEntries>* kernel : plan.cpu_kernels.all()) {
    const Spans spans(problem.k, problem.group.k, true, kernel->sums == Sums::narrow);
    row_bytes = greater(row_bytes, spans.row_bytes());
    read_bytes = greater(read_bytes, spans.outliers_offset());
  }
  plan.quantised = plan.add_common(saturating_product(problem.m + 1, row_bytes));
  plan.scratch.scales = plan.add_scratch("scales", 2 * kMostSlabSpans * kTileColumns * 4);
  return lay_out_blocks(plan, read_bytes);
}

}  // namespace tilery::ops::lut_matmul
