// A stable sort of the entries, by expert or by rank. An entry with no group sorts last.
#include <bit>

#include "gpu/sort.hpp"
#include "ops/dispatch_layout/cuda/entries.hpp"
#include "ops/dispatch_layout/cuda/routing.cuh"

namespace tilery::ops::dispatch_layout::cuda {
namespace {

constexpr RoutingRules kSlotsRules("dispatch_slots");
constexpr int kOffsetThreads = 256;

// A thread has a whole token, so two choices of one rank cannot race.
struct ChooseGroups {
  Routing routing;
  int top_k, width, groups;
  bool by_rank;
  uint64_t* keys;
  int32_t* entries;

  TILERY_DEVICE void operator()(int64_t token) const {
    const int first = static_cast<int>(token) * width;
    for (int entry = first; entry < first + width; ++entry) {
      keys[entry] = groups;
      entries[entry] = entry;
    }
    for (int choice = 0; choice < top_k; ++choice) {
      const int expert = routing.expert_of(static_cast<int>(token) * top_k + choice);
      const int group = by_rank ? routing.rank_of(expert) : expert;
      if (group >= 0) keys[first + (by_rank ? group : choice)] = group;
    }
  }
};

struct Placement {
  const uint64_t* keys;  // These two are sorted.
  const int32_t* entries;
  int count, groups, alignment;
  int32_t* starts;  // Of each group among the sorted entries.
  int32_t *slots, *sources, *offsets, *counts;

  TILERY_DEVICE void operator()(int64_t i) const {
    const auto group = static_cast<int>(keys[i]);
    const int32_t row =
        group < groups ? offsets[group] + (static_cast<int32_t>(i) - starts[group]) : -1;
    slots[entries[i]] = row;
    if (row >= 0) sources[row] = entries[i];
  }
};

__global__ void __launch_bounds__(kOffsetThreads)
    find_offsets(const __grid_constant__ Placement job) {
  auto* room = reinterpret_cast<int32_t*>(shared_memory());
  const auto start_of = [&](uint64_t group) {
    return first_where(0, job.count, [&](int i) { return job.keys[i] >= group; });
  };
  int32_t earlier = 0;
  if (thread_index() == 0) job.offsets[0] = 0;
  for (int first = 0; first < job.groups; first += kOffsetThreads) {
    const int group = first + thread_index();
    int32_t count = 0;
    if (group < job.groups) {
      job.starts[group] = start_of(group);
      count = job.counts[group] = start_of(group + 1) - job.starts[group];
    }
    const int32_t end =
        earlier + scan_block(static_cast<int32_t>(round_up(count, job.alignment)), room);
    if (group < job.groups) job.offsets[group + 1] = end;
    earlier += room[kOffsetThreads - 1];
  }
}

}  // namespace

void find_slots(const Queue& queue, const DispatchSlotsArgs& args, const DispatchSlotViews& out) {
  const auto count = static_cast<int32_t>(element_count(out.slots.shape));
  const auto groups = static_cast<int>(out.counts.shape[0]);
  const Array<uint64_t> keys(queue, 2 * int64_t{count});
  const Array<int32_t> entries(queue, 2 * int64_t{count});
  const Array<int32_t> starts(queue, groups);
  const auto data_of = [](const MutableTensorView& view) {
    return static_cast<int32_t*>(view.data);
  };
  const Placement placement{keys.data() + count,
                            entries.data() + count,
                            count,
                            groups,
                            static_cast<int>(args.alignment),
                            starts.data(),
                            data_of(out.slots),
                            data_of(out.sources),
                            data_of(out.offsets),
                            data_of(out.counts)};
  for_each(queue, out.slots.shape[0],
           ChooseGroups{{args, args.num_ranks.value_or(1), kSlotsRules},
                        static_cast<int>(args.topk_idx.shape[1]),
                        static_cast<int>(out.slots.shape[1]),
                        groups,
                        args.num_ranks.has_value(),
                        keys.data(),
                        entries.data()});
  sort_pairs(queue, keys.data(), entries.data(), count,
             static_cast<int>(std::bit_width(static_cast<uint32_t>(groups))), keys.data() + count,
             entries.data() + count);
  launch(queue, find_offsets, {1, kOffsetThreads, kOffsetThreads * sizeof(int32_t)}, placement);
  for_each(queue, out.sources.shape[0], Fill<int32_t>{placement.sources, -1});
  for_each(queue, count, placement);
}

}  // namespace tilery::ops::dispatch_layout::cuda
