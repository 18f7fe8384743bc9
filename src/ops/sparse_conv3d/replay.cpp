#include "base/allow_interrupt.hpp"
#include "base/elements.hpp"
#include "ops/sparse_conv3d/map.hpp"
#include "ops/sparse_conv3d/reference.hpp"
#include "plan/geometry.hpp"

namespace tilery::ops::sparse_conv3d {

ReplayResult replay(const SparseConv3dPairsProblem& problem, const Tiling& tiling) {
  constexpr int64_t kSide = 64;
  const int64_t slots = problem.num_voxels * volume_of(problem.kernel_size);
  Replay replay(tiling, 1000 * static_cast<double>(slots));  // A slot takes several divisions.
  const SparseConv3dPairsArgs whole{
      .indices = replay.integers(DType::int32, {problem.num_voxels, 4}, 0, kSide - 1),
      .kernel_size = problem.kernel_size,
      .batch_size = kSide,
      .out_spatial_shape = {kSide, kSide, kSide},
      .indices_out = replay.zeros(DType::int32, {slots}),
      .indices_pair = replay.zeros(DType::int32, {slots, 4})};
  SparseConv3dPairsArgs tiled = whole;
  tiled.indices_out = replay.like(whole.indices_out);
  tiled.indices_pair = replay.like(whole.indices_pair);
  replay.fill();
  reference(whole);

  Replay::poison(tiled.indices_out, whole.indices_out);
  Replay::poison(tiled.indices_pair, whole.indices_pair);
  replay.for_each_tile(
      [&](int64_t, const Box& box) { reference_pairs(tiled, along(box, 0), along(box, 1)); });
  replay.compare("indices_out", tiled.indices_out, whole.indices_out);
  replay.compare("indices_pair", tiled.indices_pair, whole.indices_pair);
  return replay.result();
}

// Plans never cut channels, so a few of them show as much as all would.
ReplayResult replay(const SparseMap& map, const Tiling& tiling) {
  constexpr int64_t kChannels = 4;
  const detail::MapData& data = map.data();
  kChecks.require(!data.gpu, "a replay needs a map that is on the CPU");
  kChecks.as_planned("the number of outputs", data.out->count,
                     tiling.space.regions.front().box.end[0]);
  Replay replay(tiling, 0);
  const auto [depth, height, width] = data.kernel;
  // Small whole numbers, whose sums are exact in any order.
  const SparseConv3dArgs whole{
      .features = replay.integers(DType::float32, {data.in->count, kChannels}, -2, 2),
      .weight =
          replay.integers(DType::float32, {kChannels, depth, height, width, kChannels}, -2, 2),
      .map = map,
      .out = replay.zeros(DType::float32, {data.out->count, kChannels})};
  SparseConv3dArgs tiled = whole;
  tiled.out = replay.like(whole.out);
  replay.fill();
  tilery::sparse_conv3d(whole);

  std::vector<std::vector<ReferenceMap::Pair>> pairs(data.out->count);
  for (int64_t tap = 0; tap < std::ssize(data.taps); ++tap) {
    const TapPairs& list = data.taps[tap];
    for (int64_t i = 0; i < list.count; ++i)
      pairs[list.output(i)].push_back({data.in->rows[list.input(i)], tap});
  }
  Replay::poison(tiled.out, whole.out);
  replay.for_each_tile([&](int64_t, const Box& box) {
    for (int64_t position = box.begin[0]; position < box.end[0]; ++position) {
      allow_interrupt();
      reference_row(tiled, data.out->rows[position], pairs[position]);
    }
  });
  replay.compare("out", tiled.out, whole.out);
  return replay.result();
}

}  // namespace tilery::ops::sparse_conv3d
