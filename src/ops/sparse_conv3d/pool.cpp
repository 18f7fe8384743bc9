#include "ops/sparse_conv3d/pool.hpp"

#include "base/parallel.hpp"
#include "ops/sparse_conv3d/map.hpp"
#include "ops/sparse_conv3d/plan.hpp"
#include "plan/execution.hpp"
#include "plan/geometry.hpp"

namespace tilery::ops::sparse_conv3d {
namespace {

using PoolTile = FunctionRef<void(const ConvEntries&, const ConvJob&, Range, std::byte*)>;

// A pool walks the pairs as a convolution does, and so borrows the plan of one with no weights.
void walk_pairs(const Checks& checks, const TensorView& from, const SparseMap& map,
                const MutableTensorView& to, Executor* executor, PoolTile tile_body) {
  Target target = host_target();
  target.cores = target.vector_cores = Workers(executor, kMaxThreads).count();
  const Plan plan = plan_sparse_conv3d({map, 0, from.shape[1], from.dtype}, target);
  const auto& state = state_of<ConvPlan>(plan, checks);
  const ConvJob job = job_for(state, map, from, to);
  ThreadWorkspace workspace;
  const Execution execution(plan, {workspace.take(plan.workspace_bytes()), executor});
  const ConvEntries& kernels = state.cpu_kernel->entries(checks);
  execution.for_each_tile([&](int64_t tile, std::byte* scratch) {
    tile_body(kernels, job, along(plan.tiling().tiles[tile].box, 0), scratch);
  });
}

// As PoolShares has them.
std::vector<float> count_inputs(const MapData& map) {
  std::vector<int64_t> counts(map.out->count);
  for (const TapPairs& tap : map.taps) {
    for (int64_t pair = 0; pair < tap.count; ++pair) ++counts[tap.output(pair)];
  }
  std::vector<float> divisors(counts.size());
  std::ranges::transform(counts, divisors.begin(),
                         [](int64_t count) { return static_cast<float>(greater(count, 1)); });
  return divisors;
}

void check_pooled(const Checks& checks, std::string_view name, const MutableTensorView& result,
                  const TensorView& from, int64_t rows) {
  checks.in_range("the number of channels", from.shape[1], 0, kMaxChannels);
  checks.exactly(name, result, from.dtype, {rows, from.shape[1]});
  checks.dense(name, result, 1);
}

}  // namespace

void pool(Pooling pooling, const TensorView& features, const SparseMap& map,
          const MutableTensorView& out, const Context& context) {
  const Checks checks = checks_of(pooling);
  check_features(checks, features, map);
  check_pooled(checks, "out", out, features, map.data().out->count);
  checks.writable("out", out, {features});
  if (map.device() != kOnHost) {
    return cuda::pool(gpu::OpenQueue(checks, map.device(), context.stream), pooling, features,
                      map.data(), out);
  }
  std::vector<float> counts;
  if (pooling == Pooling::mean) counts = count_inputs(map.data());
  walk_pairs(checks, features, map, out, context.executor,
             [&](const ConvEntries& kernels, const ConvJob& job, Range tile, std::byte* scratch) {
               if (pooling == Pooling::max) return kernels.max_pool(job, tile, scratch);
               kernels.avg_pool(job, {.counts = counts.data()}, tile, scratch);
             });
}

void pool_grad(const PoolGradArgs& args, const Context& context) {
  const Checks checks = grad_checks_of(args.pooling());
  const MapData& map = args.map.data();
  check_grad_out(checks, args.grad_out, args.map);
  check_pooled(checks, "grad_features", args.grad_features, args.grad_out, map.in->count);
  if (args.features) {
    check_features(checks, *args.features, args.map);
    checks.exactly("features", *args.features, args.grad_out.dtype, args.grad_features.shape);
  }
  checks.writable("grad_features", args.grad_features, {args.features, args.grad_out});
  const SparseMap inverse = args.map.inverse(context);
  if (map.gpu) {
    return cuda::pool_grad(gpu::OpenQueue(checks, args.map.device(), context.stream), args,
                           inverse.data());
  }
  Storage<int32_t> winners;
  std::vector<float> counts;
  PoolShares shares;
  if (args.features) {
    winners = Storage<int32_t>(map.out->count * padded(args.grad_out.shape[1]));
    shares.winners = winners.data();
    walk_pairs(checks, *args.features, args.map, {}, context.executor,
               [&](const ConvEntries& kernels, const ConvJob& job, Range tile, std::byte* scratch) {
                 kernels.find_winners(job, shares, tile, scratch);
               });
  } else {
    counts = count_inputs(map);
    shares.counts = counts.data();
  }
  walk_pairs(checks, args.grad_out, inverse, args.grad_features, context.executor,
             [&](const ConvEntries& kernels, const ConvJob& job, Range tile, std::byte* scratch) {
               kernels.spread(job, shares, tile, scratch);
             });
}

}  // namespace tilery::ops::sparse_conv3d

namespace tilery {

using ops::sparse_conv3d::Pooling;

void sparse_max_pool(const TensorView& features, const SparseMap& map, const MutableTensorView& out,
                     const Context& context) {
  pool(Pooling::max, features, map, out, context);
}

void sparse_avg_pool(const TensorView& features, const SparseMap& map, const MutableTensorView& out,
                     const Context& context) {
  pool(Pooling::mean, features, map, out, context);
}

void sparse_max_pool_grad(const TensorView& features, const TensorView& grad_out,
                          const SparseMap& map, const MutableTensorView& grad_features,
                          const Context& context) {
  ops::sparse_conv3d::pool_grad({features, grad_out, map, grad_features}, context);
}

void sparse_avg_pool_grad(const TensorView& grad_out, const SparseMap& map,
                          const MutableTensorView& grad_features, const Context& context) {
  ops::sparse_conv3d::pool_grad({std::nullopt, grad_out, map, grad_features}, context);
}

}  // namespace tilery
