#include "plan/execution.hpp"

#include <atomic>

namespace tilery {

Execution::Execution(const Plan& plan, const Context& context)
    : state_(plan.state()),
      workers_(context.executor, std::ssize(state_.core_tiles)),
      common_(aligned_workspace(plan, TargetKind::cpu, context)) {}

void Execution::for_each_tile(FunctionRef<void(int64_t, std::byte*)> body) const {
  const std::vector<Range>& queues = state_.core_tiles;
  const int64_t cores = std::ssize(queues);
  const auto next_tile = [&](int64_t core) {
    return std::atomic_ref(*reinterpret_cast<int64_t*>(core_part(core)));
  };
  for (int64_t core = 0; core < cores; ++core) next_tile(core) = queues[core].begin;

  workers_.run([&](int worker) {
    for (int64_t step = 0; step < cores; ++step) {
      const int64_t core = (worker * cores / workers_.count() + step) % cores;
      // Looking first leaves a finished queue's line in every core's cache.
      while (next_tile(core).load(std::memory_order_relaxed) < queues[core].end) {
        allow_interrupt();
        const int64_t tile = next_tile(core).fetch_add(1, std::memory_order_relaxed);
        if (tile < queues[core].end) body(tile, scratch(worker));
      }
    }
  });
}

}  // namespace tilery
