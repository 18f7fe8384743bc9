// Shares out the output by columns first, so that each core reads its own part of the weights.
// K is never shared: the sums are exact, and there is nothing to merge.
#include "ops/lut_matmul/plan.hpp"

#include "gpu/execution.hpp"
#include "plan/geometry.hpp"
#include "plan/memory_use.hpp"
#include "plan/split.hpp"
#include "target/catalogue.hpp"

namespace tilery::ops::lut_matmul {
namespace {

// Multiply-adds that take about as long as waking a thread.
constexpr double kThreadCost = 500'000;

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

// Returns the grid along which tiles may be cut. A row of activations takes `row_bytes`.
Point lay_out_cpu_blocks(TiledProduct& plan, int64_t row_bytes) {
  const Target& target = plan.tiling.target;
  ScratchLayout& layout = plan.scratch;
  // Activations take half of L2, and a slab of decoded weights half of L1, or at least one span.
  const int64_t rows = round_down(target.bytes_of("l2") / 2 / row_bytes, kRowGranule);
  layout.row_block = lesser(clamp(rows, kRowGranule, 20 * kRowGranule), greater(plan.problem.m, 1));
  layout.depth_block = clamp(round_down(target.bytes_of("l1") / 2 / kTileColumns, 64), 64, 1024);
  layout.decoded = plan.add_scratch("decoded weights",
                                    greater(layout.depth_block, 2 * kLongestSpan) * kTileColumns);
  layout.sums = plan.add_scratch("sums", (layout.row_block + 1) * kTileColumns * 4);
  plan.tiling.block = {layout.row_block, kTileColumns, layout.depth_block};
  return {longest_balanced_rows(plan.problem, plan.tiling), kTileColumns};
}

Point lay_out_cpu_memory(LutMatmulPlan& plan) {
  const int64_t row_bytes = activation_stride(plan.problem.k);
  const Point granule = lay_out_cpu_blocks(plan, row_bytes);
  ScratchLayout& layout = plan.scratch;
  layout.row_terms = plan.add_scratch("row terms", layout.row_block * 4);
  layout.activations = plan.add_scratch("activations", (layout.row_block + 1) * row_bytes);
  plan.rounded_offsets = plan.add_shared(plan.problem.n * 4);
  return granule;
}

// The tables' values decide how long a span is, so there is room for either kind.
Point lay_out_cpu_memory(LutLinearPlan& plan) {
  const auto& [m, n, k, bits, group] = plan.problem;
  const int64_t row_bytes =
      greater(Spans(k, group.k, true, false).row_bytes(),
              Spans(k, group.k, true, in_whole_strides(group.k, k)).row_bytes());
  plan.quantised = plan.add_shared(saturating_product(m + 1, row_bytes));
  return lay_out_cpu_blocks(plan, row_bytes);
}

// Each strip of columns reads all of x again, so strips are narrowed only to keep the cores even.
int64_t widest_balanced_columns(const LutMatmulProblem& problem, int64_t cores, int64_t columns,
                                int64_t granule) {
  const int64_t row_cells = ceil_div(problem.m, kCubeSide);
  for (; columns > granule; columns = round_up(columns / 2, granule)) {
    const int64_t busiest = ceil_div(ceil_div(problem.n, columns) * row_cells, cores) * columns;
    const double even = static_cast<double>(problem.n * row_cells) / static_cast<double>(cores);
    if (static_cast<double>(busiest) <= 1.05 * even) break;
  }
  return columns;
}

// Halves the longest side of the block until it fits. Returns the grid, as above.
Point lay_out_ascend_buffers(const LutMatmulProblem& problem, Tiling& tiling) {
  const int64_t granule = ascend_granule(problem.bits);
  const Point step{kCubeSide, granule, granule};
  const Point wanted{problem.m, lesser(problem.n, problem.group.n),
                     lesser(problem.k, problem.group.k)};
  Point& block = tiling.block;
  for (const int axis : {kM, kN, kK})
    block[axis] = round_up(clamp(wanted[axis], 1, 256), step[axis]);
  while (true) {
    const int64_t left = block[kM] * block[kK];
    const int64_t right = block[kN] * block[kK] * ascend_weight_bits(problem.bits) / 8;
    tiling.buffers = {{"l1", "activations", left, 2},
                      {"l1", "weights", right, 2},
                      {"l1", "scales and bias", 12 * block[kN], 1},
                      {"l0a", "activations", left, 2},
                      {"l0b", "weights", right, 2},
                      {"l0c", "sums", 4 * block[kM] * block[kN], 1}};
    int longest = -1;
    for (const int axis : {kK, kN, kM}) {
      if (block[axis] > step[axis] && (longest < 0 || block[axis] > block[longest])) longest = axis;
    }
    if (longest < 0 || fits(tiling.buffers, tiling.target)) break;
    block[longest] = round_up(block[longest] / 2, step[longest]);
  }
  return {kCubeSide, widest_balanced_columns(problem, tiling.cores, block[kN], granule)};
}

void use_gpu_shape(TiledProduct& plan, const cuda::Format& format, int index) {
  const cuda::BlockShape shape = cuda::kBlockShapes[index];
  const int64_t columns = shape.panels() * cuda::kPanel;
  plan.gpu.shape = index;
  plan.tiling.block = {shape.rows, columns, cuda::kSlab};
  plan.tiling.buffers = {{"shared", "activations", shape.x_bytes() + shape.step_bytes(format.spans),
                          shape.slabs_in_memory(format.spans)},
                         {"shared", "weights", shape.panels() * format.record_bytes(),
                          shape.slabs_in_memory(format.spans)},
                         {"registers", "sums", 4 * shape.rows * columns, 1}};
}

// The largest block that M can fill, that leaves no multiprocessor idle, and that fits.
void lay_out_gpu_blocks(TiledProduct& plan, bool scaled) {
  const LutMatmulProblem& problem = plan.problem;
  const cuda::Format format(problem, scaled ? 4 : 0);  // The widest scales there are.
  for (int index = std::ssize(cuda::kBlockShapes) - 1;; --index) {
    use_gpu_shape(plan, format, index);
    if (index == (scaled ? 1 : 0)) break;
    const Point& block = plan.tiling.block;
    const int64_t blocks = ceil_div(problem.m, block[kM]) * ceil_div(problem.n, block[kN]);
    const bool useful = problem.m > cuda::kBlockShapes[index - 1].rows &&
                        (index == 1 || 2 * blocks > plan.tiling.cores);
    if (useful && fits(plan.tiling.buffers, plan.tiling.target)) break;
  }
  plan.gpu.x = plan.add_shared(saturating_product(problem.m, format.slabs, cuda::kSlab));
  if (scaled)
    plan.gpu.steps =
        plan.add_shared(saturating_product(round_up(problem.m, 4), format.slabs, format.spans, 4));
  plan.gpu.blocks = gpu::split_into_blocks(plan.tiling, {kN, kM});
}

template <class State>
Plan plan_product(const Checks& checks, const LutMatmulProblem& problem, const Target& target) {
  validate(problem, checks);
  auto plan = std::make_shared<State>();
  plan->problem = problem;
  Tiling& tiling = plan->tiling = begin_tiling(checks, target, CoreKind::matrix, space_of(problem));
  if (target.kind == TargetKind::cuda) {
    lay_out_gpu_blocks(*plan, std::is_same_v<State, LutLinearPlan>);
    return finish_plan(std::move(plan));
  }
  const Point granule = target.kind == TargetKind::cpu ? lay_out_cpu_memory(*plan)
                                                       : lay_out_ascend_buffers(problem, tiling);
  for (const int axis : {kM, kN}) tiling.space.axes[axis].align = granule[axis];
  split_evenly(tiling, {kN, kM}, granule, 1, kThreadCost);
  return finish_plan(std::move(plan));
}

}  // namespace
}  // namespace tilery::ops::lut_matmul

tilery::Plan tilery::plan_lut_matmul(const LutMatmulProblem& problem, const Target& target) {
  using namespace ops::lut_matmul;
  return plan_product<LutMatmulPlan>(kChecks, problem, target);
}

tilery::Plan tilery::plan_lut_linear(const LutMatmulProblem& problem, const Target& target) {
  using namespace ops::lut_matmul;
  kLinearChecks.require(target.kind != TargetKind::ascend, "target '", target.name,
                        "' is not a CPU or a GPU; plan its integer product with plan_lut_matmul");
  return plan_product<LutLinearPlan>(kLinearChecks, problem, target);
}
