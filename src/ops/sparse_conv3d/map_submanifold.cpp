#include "base/parallel.hpp"
#include "ops/sparse_conv3d/kernels.hpp"
#include "ops/sparse_conv3d/map.hpp"

namespace tilery::ops::sparse_conv3d {
namespace {

// If b is a's neighbour through a tap, a is b's through the opposite one. So only the taps after
// the centre are searched for, and each list serves two.
class SubmanifoldBuilder {
 public:
  SubmanifoldBuilder(const SparseGeometry& geometry, const Bounds& bounds, MapData& map)
      : geometry_(geometry), map_(map), span_(bounds), format_(kMapChecks, with_margins(bounds)) {}

  void build(VoxelSet& in, Executor* executor) {
    const int64_t centre = std::ssize(map_.taps) / 2;
    const std::vector<Run> runs = runs_after(centre);
    const Workers workers(executor, lesser(in.count >> 11, std::ssize(runs)));
    const int64_t room = in.count + kKeyPadding;
    const int64_t worker_bytes = kLongestRun * room * 8;
    ThreadWorkspace workspace;
    int64_t* keys = nullptr;
    std::byte* scratch = nullptr;
    // NOLINTNEXTLINE(modernize-use-structured-binding): clang 14 could not capture those.
    std::tie(keys, scratch) = workspace.carve<int64_t, std::byte>(
        {room, greater(KeySort(in.count, format_.bits()).scratch_bytes(),
                       workers.count() * worker_bytes)});
    sort_inputs(format_, map_, in, keys, scratch);
    const int64_t voxels = map_.repeats ? keep_distinct(keys, in.count) : in.count;

    map_.lists.resize(centre + 1);
    uint64_t* everyone = add_list(centre, in.count);
    for (int64_t i = 0, count = in.count; i < count; ++i) everyone[i] = i | i << 32;
    const MapEntries& kernels = choose_map_kernel(active_features()).entries(kMapChecks);
    workers.parallel_for(std::ssize(runs), [&](int64_t item, int worker) {
      const Run& run = runs[item];
      auto* found = reinterpret_cast<uint64_t*>(scratch + worker * worker_bytes);
      std::array<int64_t, kLongestRun> counts{};
      kernels.match(keys, voxels, run.distance, run.taps, found, room, counts.data());
      for (int64_t i = 0; i < run.taps; ++i) {
        if (map_.repeats) {
          add_for_duplicates(run.first_tap + i, TapPairs::of(found + i * room, counts[i]));
        } else {
          std::copy_n(found + i * room, counts[i], add_list(run.first_tap + i, counts[i]));
        }
      }
    });
  }

 private:
  // Taps that are next to each other along w, which one search serves.
  struct Run {
    int64_t first_tap;
    int64_t taps;
    int64_t distance;
  };

  // A distance off one side of a field must not carry into the next. A tap that reaches further
  // than the voxels do finds nothing, and needs no room.
  Bounds with_margins(Bounds bounds) const {
    for (int axis = 1; axis < 4; ++axis) {
      const int64_t reach = geometry_.kernel_size[axis - 1] / 2 * geometry_.dilation[axis - 1];
      bounds.highest[axis] += lesser(reach, bounds.highest[axis] - bounds.lowest[axis]);
    }
    return bounds;
  }

  std::optional<int64_t> key_step(int64_t tap) const {
    const Size3 position = tap_position(tap, geometry_.kernel_size);
    int64_t distance = 0;
    for (int axis = 1; axis < 4; ++axis) {
      const int64_t offset =
          (position[axis - 1] - geometry_.kernel_size[axis - 1] / 2) * geometry_.dilation[axis - 1];
      if (std::abs(offset) > span_.highest[axis] - span_.lowest[axis]) return std::nullopt;
      distance += offset * format_.stride(axis);
    }
    return distance;
  }

  std::vector<Run> runs_after(int64_t centre) const {
    std::vector<Run> runs;
    for (int64_t tap = centre + 1; tap < std::ssize(map_.taps); ++tap) {
      const std::optional<int64_t> distance = key_step(tap);
      if (!distance) continue;
      const Run last = runs.empty() ? Run{} : runs.back();
      if (last.taps > 0 && last.taps < kLongestRun && last.first_tap + last.taps == tap &&
          last.distance + last.taps == *distance) {
        ++runs.back().taps;
      } else {
        runs.push_back({tap, 1, *distance});
      }
    }
    return runs;
  }

  uint64_t* add_list(int64_t tap, int64_t count) const {
    const int64_t last = std::ssize(map_.taps) - 1;
    uint64_t* pairs =
        (map_.lists[tap - last / 2] = std::make_shared<Storage<uint64_t>>(count))->data();
    map_.taps[tap] = TapPairs::of(pairs, count);
    map_.taps[last - tap] = map_.taps[tap].reversed();
    return pairs;
  }

  // Returns how many keys are left.
  int64_t keep_distinct(int64_t* keys, int64_t count) {
    for (int64_t i = 0; i < count; ++i) {
      if (i == 0 || keys[i] != keys[i - 1]) starts_.push_back(i);
    }
    starts_.push_back(count);
    int64_t* end = std::unique(keys, keys + count);
    std::fill_n(end, kKeyPadding, kEndKey);
    return end - keys;
  }

  // As spconv pairs them: through a tap after the centre, every row of a voxel reads the first row
  // of its neighbour. So through the opposite tap, only a first row reads, and it reads them all.
  void add_for_duplicates(int64_t tap, const TapPairs& voxels) const {
    const auto rows_of = [&](int64_t pair) {
      return Range{starts_[voxels.output(pair)], starts_[voxels.output(pair) + 1]};
    };
    int64_t count = 0;
    for (int64_t pair = 0; pair < voxels.count; ++pair) count += rows_of(pair).size();
    uint64_t* next = add_list(tap, count);
    for (int64_t pair = 0; pair < voxels.count; ++pair) {
      for (Range rows = rows_of(pair); !rows.empty(); ++rows.begin)
        *next++ = starts_[voxels.input(pair)] | rows.begin << 32;
    }
  }

  const SparseGeometry& geometry_;
  MapData& map_;
  Bounds span_;
  KeyFormat format_;
  std::vector<int64_t> starts_;  // With duplicates: each voxel's first position, and then the end.
};

}  // namespace

void build_submanifold(VoxelSet& in, const SparseGeometry& geometry, const Bounds& bounds,
                       Executor* executor, MapData& map) {
  SubmanifoldBuilder(geometry, bounds, map).build(in, executor);
}

}  // namespace tilery::ops::sparse_conv3d
