// Shares out the output by columns first, so that each core reads its own part of the weights.
// K is never shared: the sums are exact, and there is nothing to merge.
#include "ops/lut_matmul/plan.hpp"

#include "plan/memory_use.hpp"
#include "plan/split.hpp"
#include "target/catalogue.hpp"

namespace tilery::ops::lut_matmul {
namespace {

// Multiply-adds that take about as long as waking a thread.
constexpr double kThreadCost = 500'000;

// A multiple of the heights of both register tiles.
constexpr int64_t kRowGranule = 12;

// Returns the grid along which tiles may be cut.
Point lay_out_cpu_scratch(LutMatmulPlan& plan) {
  const LutMatmulProblem& problem = plan.problem;
  const Target& target = plan.tiling.target;
  const int64_t row_bytes = activation_stride(problem.k);
  ScratchLayout& layout = plan.scratch;
  // Activations take half of L2, and a slab of decoded weights half of L1, or all if 16-bit.
  const int64_t rows = round_down(target.bytes_of("l2") / 2 / row_bytes, kRowGranule);
  layout.row_block = lesser(clamp(rows, kRowGranule, 20 * kRowGranule), greater(problem.m, 1));
  layout.depth_block = clamp(round_down(target.bytes_of("l1") / 2 / kTileColumns, 64), 64, 1024);
  layout.decoded = plan.add_scratch("decoded weights", layout.depth_block * kTileColumns * 2);
  layout.sums = plan.add_scratch("sums", layout.row_block * kTileColumns * 4);
  layout.row_terms = plan.add_scratch("row terms", layout.row_block * 4);
  layout.activations = plan.add_scratch("activations", layout.row_block * row_bytes);
  plan.rounded_offsets = plan.add_shared(problem.n * 4);
  plan.tiling.block = {layout.row_block, kTileColumns, layout.depth_block};
  return {kRowGranule, kTileColumns};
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

}  // namespace
}  // namespace tilery::ops::lut_matmul

tilery::Plan tilery::plan_lut_matmul(const LutMatmulProblem& problem, const Target& target) {
  using namespace ops::lut_matmul;
  validate(problem);
  auto plan = std::make_shared<LutMatmulPlan>();
  plan->problem = problem;
  Tiling& tiling = plan->tiling =
      begin_tiling(kChecks, target, CoreKind::matrix, space_of(problem));
  const Point granule = target.kind == TargetKind::cpu ? lay_out_cpu_scratch(*plan)
                                                       : lay_out_ascend_buffers(problem, tiling);
  for (const int axis : {kM, kN}) tiling.space.axes[axis].align = granule[axis];
  split_evenly(tiling, {kN, kM}, granule, 1, kThreadCost);
  return finish_plan(std::move(plan));
}
