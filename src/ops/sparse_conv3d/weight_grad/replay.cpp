#include <utility>

#include "base/elements.hpp"
#include "ops/sparse_conv3d/map.hpp"
#include "ops/sparse_conv3d/weight_grad/plan.hpp"
#include "plan/geometry.hpp"

namespace tilery::ops::sparse_conv3d {

// Plans never cut the input channels, so one of them shows as much as all would.
ReplayResult replay_weight_grad(const SparseMap& map, int64_t out_channels, const Tiling& tiling) {
  const MapData& data = map.data();
  kWeightGradChecks.require(!data.gpu, "a replay needs a map that is on the CPU");
  const SparseConv3dProblem problem{map, 1, out_channels, DType::float32};
  const int64_t taps = std::ssize(data.taps);
  const Box& whole = tiling.space.regions.front().box;
  kWeightGradChecks.as_planned("the number of taps", taps, whole.end[kTap] - 1);
  kWeightGradChecks.as_planned("the number of outputs", greater(data.out->count, 1),
                               whole.end[kOutput]);
  Replay replay(tiling, 20 * static_cast<double>(map.num_pairs() * out_channels));
  // Small whole numbers, whose sums are exact in any order.
  const MutableTensorView expected_bias = replay.zeros(DType::float32, {out_channels});
  const SparseConv3dWeightGradArgs args{
      .features = replay.integers(DType::float32, {data.in->count, 1}, -2, 2),
      .grad_out = replay.integers(DType::float32, {data.out->count, out_channels}, -2, 2),
      .map = map,
      .grad_weight = replay.zeros(DType::float32, weight_shape(problem, true)),
      .grad_bias = expected_bias};
  const MutableTensorView weight = replay.like(args.grad_weight);
  const MutableTensorView bias = replay.like(expected_bias);
  replay.count_bytes(saturating_product(taps + 1, out_channels, 8));
  replay.fill();
  tilery::sparse_conv3d_weight_grad(args);

  const auto sum_of = [&](int64_t tap, int64_t filter, Range outputs) {
    const auto grad_at = [&](int64_t position) {
      return element_at(args.grad_out, data.out->rows[position], filter);
    };
    double sum = 0;
    if (tap == taps) {
      for (int64_t i = outputs.begin; i < lesser(outputs.end, data.out->count); ++i)
        sum += grad_at(i);
      return sum;
    }
    const TapPairs& list = data.taps[tap];
    for (int64_t i = list.first_from(outputs.begin), end = list.first_from(outputs.end); i < end;
         ++i)
      sum += grad_at(list.output(i)) * element_at(args.features, data.in->rows[list.input(i)], 0);
    return sum;
  };
  Replay::poison(weight, args.grad_weight);
  Replay::poison(bias, expected_bias);
  std::vector<int64_t> last_cores((taps + 1) * out_channels, -1);
  replay.for_each_tile([&](int64_t core, const Box& box) {
    for (int64_t tap = box.begin[kTap]; tap < box.end[kTap]; ++tap) {
      for (int64_t filter = box.begin[kFilter]; filter < box.end[kFilter]; ++filter) {
        allow_interrupt();
        const MutableTensorView& to = tap == taps ? bias : weight;
        const int64_t at = tap == taps ? filter : filter * taps + tap;
        const int64_t earlier = std::exchange(last_cores[tap * out_channels + filter], core);
        const bool adds = earlier >= 0 && replay.combines(earlier, core);
        write_element(to, at,
                      sum_of(tap, filter, along(box, kOutput)) + (adds ? read_element(to, at) : 0));
      }
    }
  });
  replay.compare("grad_weight", weight, args.grad_weight);
  replay.compare("grad_bias", bias, expected_bias);
  return replay.result();
}

}  // namespace tilery::ops::sparse_conv3d
