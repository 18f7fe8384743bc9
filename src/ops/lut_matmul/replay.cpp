#include "base/allow_interrupt.hpp"
#include "base/elements.hpp"
#include "ops/lut_matmul/reference.hpp"
#include "plan/geometry.hpp"

namespace tilery::ops::lut_matmul {

ReplayResult replay(const LutMatmulProblem& problem, const Tiling& tiling, bool table_per_block) {
  const int64_t m = problem.m;
  const int64_t n = problem.n;
  const int64_t k = problem.k;
  const int64_t bits = problem.bits;
  const LutGroup group = problem.group;
  Replay replay(tiling, volume(tiling.space.regions.front().box, 3));
  const MutableTensorView expected = replay.zeros(DType::int32, {m, n});
  const int64_t reach = clamp(kInt32Max / 128 / greater(k, 1), 0, 7);
  const TensorView x = replay.integers(DType::int8, {m, k}, -128, 127);
  const TensorView codes = replay.integers(DType::uint8, {n, k}, 0, (1 << bits) - 1);
  const TensorView tables = replay.integers(
      DType::int8, {ceil_div(n, group.n), ceil_div(k, group.k), 1 << bits}, -reach, reach);
  const MutableTensorView out = replay.like(expected);
  auto* writers = static_cast<int32_t*>(replay.zeros(DType::int32, {m, n}).data);  // Core + 1.
  replay.fill();
  const LutMatmulArgs whole{
      .x = x, .weights = lut_pack(codes, tables, bits, group), .out = expected};
  // The plain reference gives as many columns as it can in a second, and one whole call the others.
  tilery::lut_matmul(whole);
  reference(whole, codes, tables, (n * k * (m + 50) >> 31) | 1);

  const LutGroup step = table_per_block
                            ? LutGroup{greater(tiling.block[kN], 1), greater(tiling.block[kK], 1)}
                            : group;
  const int64_t table_count = tables.shape[0] * tables.shape[1];
  Replay::poison(out, expected);
  auto* sums = static_cast<uint32_t*>(out.data);
  std::vector<int8_t> weights;
  replay.for_each_tile([&](int64_t core, const Box& box) {
    const Range depth = along(box, kK).intersect({0, k});
    weights.resize(greater(depth.size(), 0));
    for (int64_t column = box.begin[kN]; column < box.end[kN]; ++column) {
      allow_interrupt();
      const auto* own_codes = static_cast<const uint8_t*>(codes.data) + column * k;
      for (int64_t i = depth.begin; i < depth.end;) {
        // A device would read past the last table. Here that gives the wrong one.
        const int64_t table = (column / step.n * ceil_div(k, step.k) + i / step.k) % table_count;
        for (const int64_t end = lesser(saturating_product(i / step.k + 1, step.k), depth.end);
             i < end; ++i) {
          weights[i - depth.begin] =
              static_cast<const int8_t*>(tables.data)[(table << bits) + own_codes[i]];
        }
      }
      for (int64_t row = box.begin[kM]; row < box.end[kM]; ++row) {
        const int64_t at = row * n + column;
        const bool adds = writers[at] > 0 && replay.combines(writers[at] - 1, core);
        sums[at] = (adds ? sums[at] : 0) +
                   static_cast<uint32_t>(reference_sum(x, row, depth.begin, weights));
        writers[at] = static_cast<int32_t>(core + 1);
      }
    }
  });
  replay.compare("out", out, expected);
  return replay.result();
}

}  // namespace tilery::ops::lut_matmul
