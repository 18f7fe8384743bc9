#include "gpu/execution.hpp"

#include <map>
#include <mutex>

#include "gpu/faults.hpp"
#include "plan/geometry.hpp"
#include "plan/split.hpp"

namespace tilery::gpu {
namespace {

void require_device(const Checks& checks, int device) {
  if (gpu_count() == 0) checks.fail(why_no_gpu());
  checks.in_range("the GPU's index", device, 0, gpu_count() - 1);
}

}  // namespace

OpenQueue::OpenQueue(const Checks& checks, int index, void* cuda_stream)
    : Queue{index, cuda_stream} {
  require_device(checks, index);
  check_gpu_inputs();
  callers_context_ = make_current(index);
  report_faults_at_exit(index);
}

OpenQueue::~OpenQueue() {
  if (uses_kept_memory_) note_use(*this);
  restore_context(callers_context_);
}

Execution::Execution(const Plan& plan, int index, const Context& context,
                     std::span<const Kernel* const> kernels)
    : OpenQueue(Checks(plan.tiling().op), index, context.stream),
      common_(aligned_workspace(plan, TargetKind::cuda, context)) {
  for (const Kernel* kernel : kernels) admit(*kernel, Checks(plan.tiling().op));
}

Target target_of(int device) { return device == kOnHost ? host_target() : gpu_target(device); }

int64_t split_into_blocks(Tiling& tiling, const std::vector<int>& order) {
  for (const int axis : order) tiling.space.axes[axis].align = tiling.block[axis];
  split_evenly(tiling, order, tiling.block, 1, 1);
  int64_t blocks = 0;
  for (const Tile& tile : tiling.tiles) {
    int64_t own = 1;
    for (const int axis : order) own *= ceil_div(along(tile.box, axis).size(), tiling.block[axis]);
    blocks += own;
  }
  return blocks;
}

}  // namespace tilery::gpu

tilery::Target tilery::gpu_target(int device) {
  gpu::require_device(Checks("target"), device);
  // Asked once: the driver takes a millisecond to answer.
  static std::mutex mutex;
  static std::map<int, Target> targets;
  const std::scoped_lock lock(mutex);
  if (!targets.contains(device)) targets[device] = gpu::describe_device(device);
  return targets[device];
}
