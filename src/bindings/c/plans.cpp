// Plans and findings.
#include "bindings/c/call.hpp"

using namespace tilery;
using namespace tilery::c;

namespace {

const Finding* finding_at(const TileryFindings* findings, int64_t index) {
  return index >= 0 && index < tilery_num_findings(findings) ? &findings->value[index] : nullptr;
}

}  // namespace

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
  return finding != nullptr ? literal(name_of(finding->kind)) : nullptr;
}

const char* tilery_finding_message(const TileryFindings* findings, int64_t index) {
  const Finding* finding = finding_at(findings, index);
  return finding != nullptr ? finding->message.c_str() : nullptr;
}

void tilery_free_findings(TileryFindings* findings) { delete findings; }
