// lut_grouped_linear: rounds a pass of rows into the common workspace, then runs the tiles.
#include <cstring>

#include "base/elements.hpp"
#include "ops/lut_matmul/experts/plan.hpp"
#include "ops/run.hpp"
#include "plan/geometry.hpp"

namespace tilery::ops::lut_matmul::experts {

void CheckedGrouped::run(const Plan& plan, const Context& context) const {
  const auto& state = state_of<GroupedPlan>(plan, kGroupedChecks);
  check_against(*this, state.problem);
  const Execution execution(plan, context);
  const std::span starts(execution.common<int32_t>(state.starts), problem.experts + 1);
  copy_offsets(*this, starts.data());
  if (state.tiling.tiles.empty()) return;

  const Product product(kGroupedChecks, state.product, args.weights, args.bias);
  const MutableTensorView& out = args.out;
  const Range live{starts.front(), starts.back()};
  for (const Range idle : {Range{0, live.begin}, Range{live.end, problem.m}}) {
    for (int64_t row = idle.begin; row < idle.end; ++row)
      std::memset(row_start(out, row), 0, problem.n * size_of(out.dtype));
  }

  auto* rounded = execution.common<std::byte>(state.rounded);
  for (int64_t first = live.begin; first < live.end; first += state.pass_rows) {
    const Range pass = live.intersect({first, first + state.pass_rows});
    product.round(execution.workers(), args.x, pass, rounded);
    execution.for_each_tile([&](int64_t tile, std::byte* scratch) {
      const Box& box = state.tiling.tiles[tile].box;
      const Range own = shrink(along(box, kRow), state.pass_rows, pass.size());
      const auto multiply = [&](int64_t expert, Range rows) {
        product.multiply(expert, rounded + (rows.begin - first) * product.row_bytes(), rows.size(),
                         along(box, kColumn),
                         {row_start(out, rows.begin), out.strides[0], out.dtype},
                         scratch + state.for_kernels);
      };
      for_each_expert(starts, {first + own.begin, first + own.end}, multiply);
    });
  }
}

}  // namespace tilery::ops::lut_matmul::experts

void tilery::run(const Plan& plan, const LutGroupedLinearArgs& args, const Context& context) {
  ops::lut_matmul::experts::resolve(args).run(plan, context);
}

void tilery::lut_grouped_linear(const LutGroupedLinearArgs& args) {
  plan_and_run(ops::lut_matmul::experts::resolve(args));
}
