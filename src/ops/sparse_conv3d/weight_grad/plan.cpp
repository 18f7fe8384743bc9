// On a CPU, each core gets whole sums: some filters of some taps, over all of their pairs. A GPU
// has too many cores for that, so it also cuts the outputs, into parts that the sizes alone decide.
#include "ops/sparse_conv3d/weight_grad/plan.hpp"

#include "ops/sparse_conv3d/map.hpp"
#include "plan/geometry.hpp"
#include "plan/split.hpp"

namespace tilery::ops::sparse_conv3d {
namespace {

void lay_out_cpu_chunks(WeightGradPlan& plan) {
  const ConvSizes& sizes = plan.sizes;
  const int64_t taps = volume_of(sizes.kernel);
  plan.cpu_kernel = &choose_weight_grad_kernel(plan.tiling.target.features);
  plan.add_kernel(*plan.cpu_kernel);
  plan.scratch = {
      .output_block = outputs_in_cache(sizes, plan.tiling.target),
      .features = plan.add_scratch("gathered features", 4 * kChunkPairs * kChunkChannels),
      .grads = plan.add_scratch("gathered gradients", 4 * kChunkPairs * kChunkStride),
      .cursors = plan.add_scratch("tap cursors", 8 * taps)};
  plan.sums =
      plan.add_common(saturating_product(taps, sizes.out_channels, 4 * padded(sizes.in_channels)));
  plan.tiling.block = {1, kChunkChannels, plan.scratch.output_block};
}

void lay_out_gpu_parts(WeightGradPlan& plan) {
  constexpr int64_t kEnoughBlocks = 2048;  // Several for each core of any GPU.
  constexpr int64_t kLeastPart = 2 * cuda::kGradThreads;
  const ConvSizes& sizes = plan.sizes;
  const int64_t taps = volume_of(sizes.kernel) + 1;
  const int64_t channels = greater(sizes.in_channels, 1);
  const int64_t outputs = greater(sizes.outputs, 1);
  plan.add_kernel(kGpuWeightGradKernel);
  cuda::WeightGradLayout& layout = plan.gpu;
  layout.channel_blocks = ceil_div(channels, cuda::kGradSide);
  const int64_t blocks_of_part =
      taps * ceil_div(greater(sizes.out_channels, 1), cuda::kGradSide) * layout.channel_blocks;
  layout.part_outputs =
      round_up(ceil_div(outputs, ceil_div(kEnoughBlocks, blocks_of_part)), kLeastPart);
  layout.parts = ceil_div(outputs, layout.part_outputs);
  const int64_t bytes = saturating_product(layout.parts, taps, sizes.out_channels, 4 * channels);
  layout.sums = plan.add_common(bytes);
  Tiling& tiling = plan.tiling;
  tiling.merged = true;
  tiling.merge_bytes = saturating_product(bytes, 2);
  tiling.block = {1, cuda::kGradSide, layout.part_outputs};
  tiling.buffers = {{"shared", "gathered rows", sizeof(cuda::GradStage), 1},
                    {"registers", "sums", 4 * cuda::kGradSide * cuda::kGradSide, 1}};
  layout.blocks = gpu::split_into_blocks(tiling, {kTap, kFilter, kOutput});
}

// Runs of (tap, filter) with equal costs. A core gets one run and not several pieces, because its
// taps share the rows that they read.
void split_taps_by_pairs(const MapData& map, WeightGradPlan& plan) {
  constexpr double kThreadCost = 500'000;  // Multiply-adds that take as long as waking a thread.
  constexpr double kWritingCost = 16;      // Of a filter's tap, in pairs.
  Tiling& tiling = plan.tiling;
  const Box whole = tiling.space.regions.front().box;
  const int64_t filters = plan.sizes.out_channels;
  if (filters == 0) return;
  const auto channels = static_cast<double>(padded(greater(plan.sizes.in_channels, 1)));
  std::vector<double> before{0};  // For each tap, the cost of one filter of all earlier taps.
  for (const TapPairs& tap : map.taps)
    before.push_back(before.back() + (static_cast<double>(tap.count) + kWritingCost) * channels);
  before.push_back(before.back() + 8 * static_cast<double>(whole.end[kOutput]));

  const int64_t cores =
      busy_cores(tiling, before.back() * static_cast<double>(filters), kThreadCost);
  const auto start_of = [&](int64_t core) -> Point {
    if (core == cores) return {whole.end[kTap], 0};
    const double cost = before.back() * static_cast<double>(core) / static_cast<double>(cores);
    const int64_t tap = std::ranges::upper_bound(before, cost) - before.begin() - 1;
    const double share = (cost - before[tap]) / (before[tap + 1] - before[tap]);
    const int64_t filter = std::lround(share * static_cast<double>(filters));
    return filter < filters ? Point{tap, filter} : Point{tap + 1, 0};
  };
  for (int64_t core = 0; core < cores; ++core) {
    for_each_box_between(start_of(core), start_of(core + 1), whole.end, 2, [&](const Box& box) {
      const double cost = before[box.end[kTap]] - before[box.begin[kTap]];
      tiling.tiles.push_back({core, box, cost * static_cast<double>(along(box, kFilter).size())});
    });
  }
}

// With all but the tiles, unless the target is a GPU: its tiles follow from the sizes.
std::shared_ptr<WeightGradPlan> begin_weight_grad_plan(const ConvSizes& sizes,
                                                       const Target& target) {
  kWeightGradChecks.require(target.kind != TargetKind::ascend,
                            "the target must be a CPU or a GPU, but is '", target.name, "'");
  auto plan = std::make_shared<WeightGradPlan>();
  plan->sizes = sizes;
  plan->tiling =
      begin_tiling(kWeightGradChecks, target, CoreKind::matrix, weight_grad_space(sizes));
  (target.kind == TargetKind::cuda ? lay_out_gpu_parts : lay_out_cpu_chunks)(*plan);
  return plan;
}

Plan make_weight_grad_plan(const SparseConv3dProblem& problem, const Target& target) {
  auto plan = begin_weight_grad_plan(sizes_of(problem), target);
  if (target.kind == TargetKind::cpu) {
    kWeightGradChecks.require(problem.map.device() == kOnHost,
                              "the map is on a GPU, but the target is '", target.name, "'");
    split_taps_by_pairs(problem.map.data(), *plan);
  }
  return finish_plan(std::move(plan));
}

}  // namespace

// With no outputs, there are still zeros to write.
Space weight_grad_space(const ConvSizes& sizes) {
  return dense_space({{"tap"}, {"filter"}, {.name = "output", .reduced = true}},
                     {volume_of(sizes.kernel) + 1, sizes.out_channels, greater(sizes.outputs, 1)});
}

Plan restore_weight_grad_plan(const ConvSizes& sizes, const Tiling& tiling) {
  auto plan = begin_weight_grad_plan(sizes, tiling.target);
  if (tiling.target.kind == TargetKind::cpu) {
    plan->tiling.tiles = tiling.tiles;
    for (const Tile& tile : tiling.tiles) {
      kWeightGradChecks.require(along(tile.box, kOutput) == Range{0, greater(sizes.outputs, 1)},
                                "on a CPU, a tile must have all of the outputs");
    }
  }
  for (const Finding& finding : check(plan->tiling)) kWeightGradChecks.fail(finding.message);
  return finish_plan(std::move(plan));
}

Plan CheckedWeightGrad::plan(const Target& target) const {
  return make_weight_grad_plan(problem, target);
}

}  // namespace tilery::ops::sparse_conv3d

tilery::Plan tilery::plan_sparse_conv3d_weight_grad(const SparseConv3dProblem& problem,
                                                    const Target& target) {
  ops::sparse_conv3d::validate(ops::sparse_conv3d::kWeightGradChecks, problem);
  return ops::sparse_conv3d::make_weight_grad_plan(problem, target);
}
