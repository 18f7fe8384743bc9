// A stable counting sort of the entries, by expert or by rank.
#include "base/elements.hpp"
#include "ops/dispatch_layout/problem.hpp"

namespace tilery {
namespace {

using namespace ops::dispatch_layout;

constexpr Checks kSlotsChecks("dispatch_slots");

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

}  // namespace

DispatchSlots dispatch_slots(const DispatchSlotsArgs& args) {
  const Checks& checks = kSlotsChecks;
  checks.require(args.num_ranks || !args.expert_ranks, "expert_ranks needs num_ranks");
  const DispatchLayoutProblem problem = check_routing(
      checks, args.topk_idx, args.num_experts, args.num_ranks.value_or(1), args.expert_ranks);
  checks.in_range("alignment", args.alignment, 1, kInt32Max);
  if (!args.ignore_invalid) check_ids(checks, args.topk_idx, args.num_experts);

  DispatchSlots result;
  result.width = args.num_ranks.value_or(problem.num_topk);
  checks.in_range("tokens * num_ranks", problem.num_tokens * result.width, 0, kInt32Max);
  choose_groups(args, result);
  result.counts.resize(args.num_ranks.value_or(args.num_experts));
  for (const int32_t group : result.slots) {
    if (group >= 0) ++result.counts[group];
  }
  result.offsets = {0};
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
