// A stable counting sort of the entries, by expert or by rank.
#include "base/elements.hpp"
#include "ops/dispatch_layout/cuda/entries.hpp"
#include "ops/dispatch_layout/problem.hpp"

namespace tilery {
namespace {

using namespace ops::dispatch_layout;

constexpr Checks kSlotsChecks("dispatch_slots", Devices::cpu_or_gpu);

// Leaves in each slot the group that it belongs to.
void choose_groups(const DispatchSlotsArgs& args, DispatchSlots& result) {
  const TensorView& ids = args.topk_idx;
  const int64_t per_rank = args.num_experts / args.num_ranks.value_or(1);
  result.slots.assign(ids.shape[0] * result.width, -1);
  int32_t* row = result.slots.data();
  for (int64_t token = 0; token < ids.shape[0]; ++token, row += result.width) {
    for (int64_t choice = 0; choice < ids.shape[1]; ++choice) {
      const int64_t id = integer_at(ids, token, choice);
      if (id < 0 || id >= args.num_experts) continue;
      if (!args.num_ranks) {
        row[choice] = static_cast<int32_t>(id);
        continue;
      }
      const int64_t rank = args.expert_ranks ? integer_at(*args.expert_ranks, id) : id / per_rank;
      row[rank] = static_cast<int32_t>(rank);
    }
  }
}

// Returns the width.
int64_t check_slots_call(const DispatchSlotsArgs& args) {
  const Checks& checks = kSlotsChecks;
  checks.require(args.num_ranks || !args.expert_ranks, "expert_ranks needs num_ranks");
  const DispatchLayoutProblem problem = check_routing(
      checks, args.topk_idx, args.num_experts, args.num_ranks.value_or(1), args.expert_ranks);
  checks.in_range("alignment", args.alignment, 1, kInt32Max);
  const int64_t width = args.num_ranks.value_or(problem.num_topk);
  checks.in_range("tokens * num_ranks", problem.num_tokens * width, 0, kInt32Max);
  return width;
}

}  // namespace

int64_t dispatch_slots_max_rows(const DispatchSlotsArgs& args) {
  const int64_t width = check_slots_call(args);
  const int64_t entries = args.topk_idx.shape[0] * lesser(width, args.topk_idx.shape[1]);
  const int64_t groups = lesser(args.num_ranks.value_or(args.num_experts), entries);
  const int64_t rows = round_down(entries + groups * (args.alignment - 1), args.alignment);
  kSlotsChecks.in_range("the most rows that there can be", rows, 0, kInt32Max);
  return rows;
}

void dispatch_slots(const DispatchSlotsArgs& args, const DispatchSlotViews& out,
                    const Context& context) {
  const Checks& checks = kSlotsChecks;
  const int64_t rows = dispatch_slots_max_rows(args);
  const int64_t groups = args.num_ranks.value_or(args.num_experts);
  const auto check_view = [&](std::string_view name, const TensorView& view, const Dims& shape,
                              std::initializer_list<std::optional<TensorView>> others) {
    checks.exactly(name, view, DType::int32, shape);
    checks.dense(name, view);
    checks.writable(name, view, {args.topk_idx, args.expert_ranks});
    checks.writable(name, view, others);
  };
  check_view("slots", out.slots, {args.topk_idx.shape[0], check_slots_call(args)}, {});
  check_view("sources", out.sources, {rows}, {out.slots});
  check_view("offsets", out.offsets, {groups + 1}, {out.slots, out.sources});
  check_view("counts", out.counts, {groups}, {out.slots, out.sources, out.offsets});
  if (args.topk_idx.device != kOnHost) {
    return cuda::find_slots(gpu::OpenQueue(checks, args.topk_idx.device, context.stream), args,
                            out);
  }
  DispatchSlots found = dispatch_slots(args);
  found.sources.resize(rows, -1);
  std::ranges::copy(found.slots, static_cast<int32_t*>(out.slots.data));
  std::ranges::copy(found.sources, static_cast<int32_t*>(out.sources.data));
  std::ranges::copy(found.offsets, static_cast<int32_t*>(out.offsets.data));
  std::ranges::copy(found.counts, static_cast<int32_t*>(out.counts.data));
}

DispatchSlots dispatch_slots(const DispatchSlotsArgs& args) {
  const Checks& checks = kSlotsChecks;
  DispatchSlots result;
  result.width = check_slots_call(args);
  checks.require(args.topk_idx.device == kOnHost, "for ids on a GPU, pass DispatchSlotViews");
  if (!args.ignore_invalid) check_ids(checks, args.topk_idx, args.num_experts);
  choose_groups(args, result);
  result.counts.resize(args.num_ranks.value_or(args.num_experts));
  for (const int32_t group : result.slots) {
    if (group >= 0) ++result.counts[group];
  }
  result.offsets.push_back(0);
  for (const int32_t count : result.counts) {
    const int64_t end = result.offsets.back() + round_up(count, args.alignment);
    checks.in_range("the number of rows, with their padding,", end, 0, kInt32Max);
    result.offsets.push_back(static_cast<int32_t>(end));
  }
  std::vector<int32_t> next = result.offsets;
  result.sources.assign(result.offsets.back(), -1);
  for (int32_t entry = 0; entry < std::ssize(result.slots); ++entry) {
    int32_t& slot = result.slots[entry];
    if (slot < 0) continue;
    slot = next[slot]++;
    result.sources[slot] = entry;
  }
  return result;
}

}  // namespace tilery
