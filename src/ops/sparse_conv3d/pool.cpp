#include "base/parallel.hpp"
#include "ops/sparse_conv3d/plan.hpp"
#include "plan/execution.hpp"
#include "plan/geometry.hpp"

namespace tilery {

using namespace ops::sparse_conv3d;

// It walks the pairs as a convolution does, and so borrows the plan of one with no weights.
void sparse_max_pool(const TensorView& features, const SparseMap& map, const MutableTensorView& out,
                     const Context& context) {
  check_features(kPoolChecks, features, map);
  const int64_t channels = features.shape[1];
  kPoolChecks.in_range("the number of channels", channels, 0, kMaxChannels);
  kPoolChecks.exactly("out", out, features.dtype, {map.out_indices().shape[0], channels});
  kPoolChecks.dense("out", out, 1);
  kPoolChecks.writable("out", out, {features});
  if (map.device() != kOnHost) {
    return cuda::pool(gpu::OpenQueue(kPoolChecks, map.device(), context.stream), features,
                      map.data(), out);
  }
  Target target = host_target();
  target.cores = target.vector_cores = Workers(context.executor, kMaxThreads).count();
  const Plan plan = plan_sparse_conv3d({map, 0, channels, features.dtype}, target);
  const auto& state = state_of<ConvPlan>(plan, kPoolChecks);
  const ConvJob job = job_for(state, map, features, out);
  ThreadWorkspace workspace;
  const Execution execution(plan, {workspace.take(plan.workspace_bytes()), context.executor});
  const ConvEntries& kernels = state.cpu_kernel->entries(kPoolChecks);
  execution.for_each_tile([&](int64_t tile, std::byte* scratch) {
    kernels.pool(job, along(plan.tiling().tiles[tile].box, 0), scratch);
  });
}

}  // namespace tilery
