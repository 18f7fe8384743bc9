// Targets, plans and findings.
#include "bindings/c/call.hpp"
#include "target/catalogue.hpp"
#include "tilery/gpu.hpp"

using namespace tilery;
using namespace tilery::c;

namespace {

const Finding* finding_at(const TileryFindings* findings, int64_t index) {
  return index >= 0 && index < tilery_num_findings(findings) ? &findings->value[index] : nullptr;
}

}  // namespace

TileryStatus tilery_set_num_threads(int64_t count) {
  return guarded("set_num_threads", [&](const Call&) { set_num_threads(count); });
}

int64_t tilery_num_threads() { return num_threads(); }
int64_t tilery_gpu_count() { return gpu_count(); }

TileryStatus tilery_check_gpu_inputs() {
  return guarded("check_gpu_inputs", [](const Call&) { check_gpu_inputs(); });
}

TileryStatus tilery_find_target(const char* name, TileryTarget** target) {
  return create("target", target,
                [&](const Call& call) { return find_target(call.text("name", name)); });
}

TileryStatus tilery_set_target_cores(TileryTarget* target, int64_t cores, int64_t vector_cores) {
  return guarded("target", [&](const Call& call) {
    Target changed = call.at("target", target).value;
    changed.cores = cores;
    changed.vector_cores = vector_cores;
    validate_target(changed, call);
    target->value = std::move(changed);
  });
}

TileryStatus tilery_set_target_memory(TileryTarget* target, const char* memory, int64_t bytes) {
  return guarded("target", [&](const Call& call) {
    Target changed = call.at("target", target).value;
    const auto found =
        std::ranges::find(changed.memories, call.text("memory", memory), &Memory::name);
    call.require(found != changed.memories.end(), "'", changed.name, "' has no memory '", memory,
                 "'");
    found->bytes = bytes;
    validate_target(changed, call);
    target->value = std::move(changed);
  });
}

void tilery_free_target(TileryTarget* target) { delete target; }

TileryStatus tilery_describe_plan(const TileryPlan* plan, TileryPlanInfo* info) {
  return guarded("describe_plan", [&](const Call& call) {
    const Tiling& tiling = call.at("plan", plan).value.tiling();
    TileryPlanInfo own{};
    own.op = tiling.op.c_str();
    own.workspace_bytes = tiling.workspace_bytes;
    own.kernel = tiling.kernel.c_str();
    own.cores = tiling.cores;
    own.num_tiles = std::ssize(tiling.tiles);
    for (const Axis& axis : tiling.space.axes) own.axes[own.num_axes++] = axis.name.c_str();
    call.write(info, own);
  });
}

TileryStatus tilery_describe_tile(const TileryPlan* plan, int64_t index, TileryTileInfo* info) {
  return guarded("describe_tile", [&](const Call& call) {
    const Tiling& tiling = call.at("plan", plan).value.tiling();
    call.in_range("index", index, 0, std::ssize(tiling.tiles) - 1);
    const Tile& tile = tiling.tiles[index];
    TileryTileInfo own{};
    own.core = tile.core;
    own.cost = tile.cost;
    std::copy_n(tile.box.begin.begin(), tiling.space.axes.size(), own.begin);
    std::copy_n(tile.box.end.begin(), tiling.space.axes.size(), own.end);
    call.write(info, own);
  });
}

void tilery_free_plan(TileryPlan* plan) { delete plan; }

TileryStatus tilery_check(const TileryPlan* plan, TileryFindings** findings) {
  return create("check", findings,
                [&](const Call& call) { return check(call.at("plan", plan).value); });
}

int64_t tilery_num_findings(const TileryFindings* findings) {
  return findings != nullptr ? std::ssize(findings->value) : -1;
}

const char* tilery_finding_kind(const TileryFindings* findings, int64_t index) {
  const Finding* finding = finding_at(findings, index);
  // NOLINTNEXTLINE(bugprone-suspicious-stringview-data-usage): it views a literal.
  return finding != nullptr ? name_of(finding->kind).data() : nullptr;
}

const char* tilery_finding_message(const TileryFindings* findings, int64_t index) {
  const Finding* finding = finding_at(findings, index);
  return finding != nullptr ? finding->message.c_str() : nullptr;
}

void tilery_free_findings(TileryFindings* findings) { delete findings; }
