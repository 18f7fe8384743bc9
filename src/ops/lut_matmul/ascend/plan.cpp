#include "ops/lut_matmul/plan.hpp"
#include "plan/memory_use.hpp"
#include "target/catalogue.hpp"

namespace tilery::ops::lut_matmul {
namespace {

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

}  // namespace

// Halves the longest side of the block until it fits.
Point lay_out_ascend_buffers(TiledProduct& plan) {
  const LutMatmulProblem& problem = plan.problem;
  Tiling& tiling = plan.tiling;
  plan.add_kernel(kAscendKernel);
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

}  // namespace tilery::ops::lut_matmul
