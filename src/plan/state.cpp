#include "plan/state.hpp"

#include "plan/memory_use.hpp"
#include "target/catalogue.hpp"
#include "target/cpu.hpp"

namespace tilery {
namespace {

constexpr int64_t kMaxWorkspaceBytes = int64_t{1} << 56;

int64_t reserve(int64_t& total, int64_t bytes) {
  const int64_t offset = total;
  total = saturating_add(total, round_up(lesser(bytes, kMaxWorkspaceBytes), kLineBytes));
  return offset;
}

}  // namespace

Plan::Plan(std::shared_ptr<const detail::PlanState> state) : state_(std::move(state)) {
  require(state_ != nullptr, "Plan: only a planner can make one");
}

const Tiling& Plan::tiling() const { return state_->tiling; }
int64_t Plan::workspace_bytes() const { return state_->tiling.workspace_bytes; }

std::vector<double> core_loads(const Tiling& tiling) {
  std::vector<double> loads(clamp(tiling.cores, 0, kMaxCores));
  for (const Tile& tile : tiling.tiles) {
    if (tile.core >= 0 && tile.core < std::ssize(loads)) loads[tile.core] += tile.cost;
  }
  return loads;
}

void detail::PlanState::add_kernel(const Kernel& kernel) {
  if (std::ranges::find(kernels, &kernel) != kernels.end()) return;
  (kernels.empty() ? tiling.kernel : tiling.other_kernels.emplace_back()) = kernel.name();
  kernels.push_back(&kernel);
}

int64_t detail::PlanState::add_common(int64_t bytes) { return reserve(common_bytes, bytes); }

int64_t detail::PlanState::add_scratch(const char* name, int64_t bytes) {
  const int64_t offset = reserve(scratch_bytes, bytes);
  // A cache that is too small makes a kernel slower, not wrong.
  const bool cached = greater(scratch_bytes, 1) <= tiling.target.bytes_of("l2");
  tiling.buffers.reserve(12);  // One allocation serves any operator.
  tiling.buffers.push_back({std::string(cached ? "l2" : kGlobalMemory), name, bytes});
  return offset;
}

Tiling begin_tiling(const Checks& checks, const Target& target, CoreKind cores, Space space) {
  validate_target(target, checks);
  const int64_t count = cores == CoreKind::matrix ? target.cores : target.vector_cores;
  checks.require(count >= 1, "target '", target.name, "' has no ",
                 cores == CoreKind::matrix ? "" : "vector ", "cores; it needs at least 1");
  Tiling tiling{
      .op = std::string(checks.op()), .target = target, .cores = count, .space = std::move(space)};
  if (target.kind == TargetKind::cpu) complete_features(tiling.target, checks);
  return tiling;
}

Plan finish_plan(std::shared_ptr<detail::PlanState> state) {
  Tiling& tiling = state->tiling;
  const Checks checks(tiling.op);
  for (int64_t i = 0; i < std::ssize(tiling.tiles); ++i) {
    if (i == 0 || tiling.tiles[i].core != tiling.tiles[i - 1].core) {
      state->core_tiles.push_back({i, i});
    }
    ++state->core_tiles.back().end;
  }

  if (tiling.target.kind == TargetKind::cpu) {
    // The layout is that of Execution: slack to align with, the common part, then for each core
    // a line for its queue and its scratch.
    const int64_t cores = greater(std::ssize(state->core_tiles), 1);
    const int64_t per_core = saturating_add(kLineBytes, state->scratch_bytes);
    tiling.workspace_bytes = saturating_add(saturating_add(kLineBytes, state->common_bytes),
                                            saturating_product(cores, per_core));
  } else {
    const bool aligns = tiling.target.kind == TargetKind::cuda && state->common_bytes > 0;
    tiling.workspace_bytes = saturating_add(state->common_bytes, aligns ? kLineBytes : 0);
    for (const Buffer& buffer : tiling.buffers) {
      const int64_t needed = bytes_needed(tiling.buffers, buffer.memory, tiling.target);
      const int64_t held = tiling.target.bytes_of(buffer.memory);
      checks.require(needed <= held, "the smallest block needs ", needed, " bytes of ",
                     buffer.memory, ", but target '", tiling.target.name, "' has ", held);
    }
  }
  checks.require(tiling.workspace_bytes < kMaxWorkspaceBytes,
                 "the problem needs a workspace of more than 2^56 bytes");
  return Plan(std::move(state));
}

std::byte* aligned_workspace(const Plan& plan, TargetKind kind, const Context& context) {
  const Tiling& tiling = plan.tiling();
  const Checks checks(tiling.op);
  checks.require(tiling.target.kind == kind, "the plan was made for target '", tiling.target.name,
                 "', but the tensors are on ", kind == TargetKind::cpu ? "the CPU" : "a GPU");
  checks.require(std::ssize(context.workspace) >= tiling.workspace_bytes, "workspace has ",
                 context.workspace.size(), " bytes, but the plan needs ", tiling.workspace_bytes,
                 "; size it with plan.workspace_bytes()");
  const auto address = reinterpret_cast<uintptr_t>(context.workspace.data());
  return context.workspace.data() + -address % kLineBytes;
}

}  // namespace tilery
