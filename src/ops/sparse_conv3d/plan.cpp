#include "ops/sparse_conv3d/plan.hpp"

#include "ops/sparse_conv3d/map.hpp"
#include "plan/geometry.hpp"
#include "plan/memory_use.hpp"
#include "plan/split.hpp"
#include "target/catalogue.hpp"

namespace tilery {
namespace {

using namespace ops::sparse_conv3d;

// Multiply-adds, and slots, that take about as long as waking a thread.
constexpr double kConvThreadCost = 500'000;
constexpr double kPairsThreadCost = 10'000;

void lay_out_cpu_scratch(ConvPlan& plan) {
  const int64_t taps = volume_of(plan.kernel);
  const int64_t in_bytes = 4 * padded(plan.in_channels);
  const int64_t out_bytes = 4 * padded(plan.out_channels);
  // Half of L2 is for a block's sums and the inputs around it; the weights pass through the rest.
  const int64_t rows = plan.tiling.target.bytes_of("l2") / 2 / greater(in_bytes + out_bytes, 1);
  ScratchLayout& layout = plan.scratch;
  layout.output_block = lesser(clamp(rows, 64, 2048), greater(plan.outputs, 1));
  layout.sums = plan.add_scratch("sums", (layout.output_block + 1) * out_bytes);
  layout.gathered = plan.add_scratch("gathered rows", kMaxTileRows * kMaxSliceWords * 4);
  layout.links =
      plan.add_scratch("pair addresses", (layout.output_block + kSpareLinks) * kLinkBytes);
  layout.cursors = plan.add_scratch("tap cursors", 8 * taps);
  plan.packed_weights = plan.add_shared(saturating_product(taps, in_bytes, out_bytes / 4));
  plan.tiling.block = {layout.output_block};
}

// Channels are taken in slices, so any number of them fits.
void lay_out_ascend_buffers(ConvPlan& plan) {
  const int64_t element = size_of(plan.dtype);
  for (int64_t side = 128; side >= kCubeSide; side /= 2) {
    const int64_t in = round_up(clamp(plan.in_channels, 1, side), kCubeSide);
    const int64_t out = round_up(clamp(plan.out_channels, 1, side), kCubeSide);
    plan.tiling.block = {side};
    plan.tiling.buffers = {{"l1", "gathered rows", side * in * element, 2},
                           {"l1", "weights", in * out * element, 2},
                           {"l0a", "gathered rows", side * in * element, 2},
                           {"l0b", "weights", in * out * element, 2},
                           {"l0c", "sums", side * out * 4, 1}};
    if (fits(plan.tiling.buffers, plan.tiling.target)) return;
  }
}

// A block multiplies every tap, live or not, so all blocks cost the same.
void lay_out_gpu_blocks(ConvPlan& plan) {
  const int64_t element = size_of(plan.dtype);
  cuda::Layout& layout = plan.gpu;
  layout.filters = plan.out_channels <= 16 ? 16 : plan.out_channels <= 32 ? 32 : 64;
  layout.channels = round_up(plan.in_channels, 16 / element);
  const int64_t filter_bytes = volume_of(plan.kernel) * layout.channels * element;
  kChecks.in_range("on a GPU, the bytes of one filter", filter_bytes, 0, kInt32Max);
  layout.features = plan.add_shared(plan.inputs * layout.channels * element);
  layout.weights = plan.add_shared(plan.out_channels * filter_bytes);
  plan.tiling.block = {cuda::kBlockOutputs};
  plan.tiling.buffers = {
      {"shared", "gathered rows", cuda::kBlockOutputs * cuda::kSharedRowBytes, cuda::kStages},
      {"shared", "weights", layout.filters * cuda::kSharedRowBytes, cuda::kStages},
      {"registers", "sums", 4 * cuda::kBlockOutputs * layout.filters, 1}};
  layout.blocks = gpu::split_into_blocks(plan.tiling, {0});
}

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
  static_cast<ConvSizes&>(*plan) = sizes;
  plan->tiling = begin_tiling(kChecks, target, CoreKind::matrix, conv_space(sizes.outputs));
  if (target.kind == TargetKind::cuda) lay_out_gpu_blocks(*plan);
  if (target.kind == TargetKind::cpu) lay_out_cpu_scratch(*plan);
  if (target.kind == TargetKind::ascend) lay_out_ascend_buffers(*plan);
  return plan;
}

}  // namespace

Plan plan_sparse_conv3d(const SparseConv3dProblem& problem, const Target& target) {
  validate(problem);
  const MapData& map = problem.map.data();
  auto plan = begin_conv_plan({map.in->count, map.out->count, problem.map.num_pairs(), map.kernel,
                               problem.in_channels, problem.out_channels, problem.dtype},
                              target);
  if (target.kind == TargetKind::cuda) return finish_plan(std::move(plan));
  kChecks.require(!map.gpu, "the map is on a GPU, but the target is '", target.name, "'");
  split_by_pairs(
      map,
      static_cast<double>(padded(greater(problem.in_channels, 1)) * padded(problem.out_channels)),
      plan->tiling);
  return finish_plan(std::move(plan));
}

Plan ops::sparse_conv3d::restore_conv_plan(const ConvSizes& sizes, const Tiling& tiling) {
  kChecks.in_range("num_inputs", sizes.inputs, 0, kInt32Max);
  for (const int64_t side : sizes.kernel) kChecks.in_range("kernel_size", side, 1, kMaxTaps);
  kChecks.in_range("the number of taps", volume_of(sizes.kernel), 1, kMaxTaps);
  kChecks.in_range("in_channels", sizes.in_channels, 0, kMaxChannels);
  kChecks.in_range("out_channels", sizes.out_channels, 0, kMaxChannels);
  kChecks.float_dtype("dtype", sizes.dtype);
  auto plan = begin_conv_plan(sizes, tiling.target);
  if (tiling.target.kind != TargetKind::cuda) plan->tiling.tiles = tiling.tiles;
  for (const Finding& finding : check(plan->tiling)) kChecks.fail(finding.message);
  return finish_plan(std::move(plan));
}

std::vector<Buffer> ops::sparse_conv3d::ascend_pairs_buffers(int64_t voxels, int64_t taps) {
  return {{"ub", "indices", saturating_product(voxels, 16), 1},
          {"ub", "indices_out", saturating_product(voxels, taps, 4), 1},
          {"ub", "indices_pair", saturating_product(voxels, taps, 16), 1}};
}

Plan plan_sparse_conv3d_pairs(const SparseConv3dPairsProblem& problem, const Target& target) {
  validate(problem);
  kPairsChecks.require(target.kind != TargetKind::cuda,
                       "this call has no GPU kernel; sparse_map has");
  auto plan = std::make_shared<PairsPlan>();
  plan->problem = problem;
  Tiling& tiling = plan->tiling =
      begin_tiling(kPairsChecks, target, CoreKind::vector, space_of(problem));
  const int64_t taps = volume_of(problem.kernel_size);
  if (target.kind == TargetKind::cpu) {
    plan->tap_tables = plan->add_shared(6 * padded(taps) * 4);
  } else {
    // A kernel too large for one voxel's slots is taken some taps at a time.
    const int64_t slots =
        largest_where(taps, [&](int64_t n) { return fits(ascend_pairs_buffers(1, n), target); });
    const int64_t voxels =
        largest_where(ceil_div(problem.num_voxels, tiling.cores),
                      [&](int64_t n) { return fits(ascend_pairs_buffers(n, slots), target); });
    tiling.block = {voxels, slots};
    tiling.buffers = ascend_pairs_buffers(voxels, slots);
  }
  split_evenly(tiling, {0}, {1}, 1, kPairsThreadCost);
  return finish_plan(std::move(plan));
}

}  // namespace tilery
