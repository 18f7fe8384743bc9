#include "ops/sparse_conv3d/plan.hpp"

#include "ops/sparse_conv3d/map.hpp"
#include "plan/geometry.hpp"
#include "plan/split.hpp"

namespace tilery::ops::sparse_conv3d {
namespace {

// Multiply-adds, and slots, that take about as long as waking a thread.
constexpr double kConvThreadCost = 500'000;
constexpr double kPairsThreadCost = 10'000;

// Runs of outputs with equal numbers of live pairs: dense parts of a scan have many times more.
void split_by_pairs(const MapData& map, double pair_cost, Tiling& tiling) {
  const std::vector<int64_t>& before = map.pairs_before;
  const int64_t granules = std::ssize(before) - 1;
  const Pieces pieces = choose_pieces(
      tiling, granules, static_cast<double>(before.back()) * pair_cost, kConvThreadCost);
  int64_t from = 0;
  for (int64_t piece = 0; piece < pieces.count; ++piece) {
    const auto wanted =
        static_cast<int64_t>(static_cast<__int128>(before.back()) * (piece + 1) / pieces.count);
    int64_t to = std::lower_bound(before.begin(), before.end(), wanted) - before.begin();
    if (to > 0 && wanted - before[to - 1] < before[to] - wanted) --to;
    if (piece + 1 == pieces.count)
      to = granules;  // The last outputs of an inverse map may have no pair.
    if (to == from) continue;
    tiling.tiles.push_back({.core = pieces.core_of(piece),
                            .box = box_of({{from * MapData::kGranule,
                                            lesser(to * MapData::kGranule, map.out->count)}}),
                            .cost = static_cast<double>(before[to] - before[from])});
    from = to;
  }
}

// With all but the tiles, unless the target is a GPU: its tiles follow from the sizes.
std::shared_ptr<ConvPlan> begin_conv_plan(const ConvSizes& sizes, const Target& target) {
  auto plan = std::make_shared<ConvPlan>();
  plan->sizes = sizes;
  plan->tiling = begin_tiling(kChecks, target, CoreKind::matrix, conv_space(sizes.outputs));
  if (target.kind == TargetKind::cuda) lay_out_gpu_blocks(*plan);
  if (target.kind == TargetKind::cpu) lay_out_cpu_scratch(*plan);
  if (target.kind == TargetKind::ascend) lay_out_ascend_buffers(*plan);
  return plan;
}

Plan make_plan(const SparseConv3dProblem& problem, const Target& target) {
  const MapData& map = problem.map.data();
  auto plan = begin_conv_plan(sizes_of(problem), target);
  if (target.kind == TargetKind::cuda) return finish_plan(std::move(plan));
  kChecks.require(!map.gpu, "the map is on a GPU, but the target is '", target.name, "'");
  split_by_pairs(
      map,
      static_cast<double>(padded(greater(problem.in_channels, 1)) * padded(problem.out_channels)),
      plan->tiling);
  return finish_plan(std::move(plan));
}

Plan make_plan(const SparseConv3dPairsProblem& problem, const Target& target) {
  kPairsChecks.require(target.kind != TargetKind::cuda,
                       "this call has no GPU kernel; sparse_map has");
  auto plan = std::make_shared<PairsPlan>();
  plan->problem = problem;
  Tiling& tiling = plan->tiling =
      begin_tiling(kPairsChecks, target, CoreKind::vector, space_of(problem));
  if (target.kind == TargetKind::cpu) lay_out_cpu_scratch(*plan);
  if (target.kind == TargetKind::ascend) lay_out_ascend_buffers(*plan);
  split_evenly(tiling, {0}, {1}, 1, kPairsThreadCost);
  return finish_plan(std::move(plan));
}

}  // namespace

ConvSizes sizes_of(const SparseConv3dProblem& problem) {
  const MapData& map = problem.map.data();
  return {map.in->count, map.out->count,      problem.map.num_pairs(),
          map.kernel,    problem.in_channels, problem.out_channels,
          problem.dtype};
}

void validate(const Checks& checks, const ConvSizes& sizes) {
  checks.in_range("num_inputs", sizes.inputs, 0, kInt32Max);
  checks.in_range("num_outputs", sizes.outputs, 0, kInt32Max);
  for (const int64_t side : sizes.kernel) checks.in_range("kernel_size", side, 1, kMaxTaps);
  checks.in_range("the number of taps", volume_of(sizes.kernel), 1, kMaxTaps);
  checks.in_range("in_channels", sizes.in_channels, 0, kMaxChannels);
  checks.in_range("out_channels", sizes.out_channels, 0, kMaxChannels);
  checks.float_dtype("dtype", sizes.dtype);
}

void require_planned(const Checks& checks, const SparseConv3dProblem& problem,
                     const ConvSizes& planned) {
  const ConvSizes sizes = sizes_of(problem);
  checks.as_planned("the number of outputs", sizes.outputs, planned.outputs);
  checks.as_planned("num_pairs", sizes.pairs, planned.pairs);
  checks.as_planned("kernel_size", sizes.kernel, planned.kernel);
  checks.as_planned("in_channels", sizes.in_channels, planned.in_channels);
  checks.as_planned("out_channels", sizes.out_channels, planned.out_channels);
  checks.as_planned("dtype", sizes.dtype, planned.dtype);
}

Plan restore_conv_plan(const ConvSizes& sizes, const Tiling& tiling) {
  auto plan = begin_conv_plan(sizes, tiling.target);
  if (tiling.target.kind != TargetKind::cuda) plan->tiling.tiles = tiling.tiles;
  for (const Finding& finding : check(plan->tiling)) kChecks.fail(finding.message);
  return finish_plan(std::move(plan));
}

Plan CheckedConv::plan(const Target& target) const { return make_plan(problem, target); }
Plan CheckedPairs::plan(const Target& target) const { return make_plan(problem, target); }

}  // namespace tilery::ops::sparse_conv3d

tilery::Plan tilery::plan_sparse_conv3d(const SparseConv3dProblem& problem, const Target& target) {
  ops::sparse_conv3d::validate(ops::sparse_conv3d::kChecks, problem);
  return ops::sparse_conv3d::make_plan(problem, target);
}

tilery::Plan tilery::plan_sparse_conv3d_pairs(const SparseConv3dPairsProblem& problem,
                                              const Target& target) {
  ops::sparse_conv3d::validate(problem);
  return ops::sparse_conv3d::make_plan(problem, target);
}
