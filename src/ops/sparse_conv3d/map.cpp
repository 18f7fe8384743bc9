// Builds maps by sorting and merging. Nothing is hashed, so the result has one order only, and
// nothing is the size of the grid.
#include "ops/sparse_conv3d/map.hpp"

#include <numeric>

#include "base/parallel.hpp"
#include "ops/sparse_conv3d/sort.hpp"
#include "simd/dispatch.hpp"

namespace tilery {
namespace {

using namespace ops::sparse_conv3d;
using detail::MapData;

// Fills in map.input_rows, and returns the keys in order, followed by kKeyPadding end marks.
Storage<int64_t> sort_inputs(const TensorView& indices, const KeyFormat& format, MapData& map) {
  const int64_t count = map.inputs;
  Storage<Entry> entries(count);
  for (int32_t row = 0; row < count; ++row)
    entries[row] = {format.key_of(voxel_at(indices, row)), row, 0};
  sort_by_key(entries, count, format.bits());

  Storage<int64_t> keys(count + kKeyPadding);
  map.input_rows = Storage<int32_t>(count);
  for (int64_t i = 0; i < count; ++i) {
    if (i > 0 && entries[i].key == entries[i - 1].key) {
      kMapChecks.fail("indices[", entries[i - 1].index, "] and indices[", entries[i].index,
                      "] are both ", voxel_at(indices, entries[i].index),
                      ", but a voxel may be given only once");
    }
    keys[i] = entries[i].key;
    map.input_rows[i] = entries[i].index;
  }
  std::fill_n(keys.data() + count, kKeyPadding, kEndKey);
  return keys;
}

// If b is a's neighbour through a tap, a is b's through the opposite one. So only the taps after
// the centre are searched for, and each list serves two.
class SubmanifoldBuilder {
 public:
  SubmanifoldBuilder(const TensorView& indices, const SparseGeometry& geometry, Bounds bounds,
                     MapData& map)
      : geometry_(geometry),
        map_(map),
        span_(bounds),
        format_(with_margins(bounds)),
        keys_(sort_inputs(indices, format_, map)) {
    map.outputs = map.inputs;
    map.out_indices = Storage<int32_t>(4 * map.inputs);
    for (int64_t row = 0; row < map.inputs; ++row) {
      const Voxel voxel = voxel_at(indices, row);
      std::copy(voxel.begin(), voxel.end(), map.out_indices.data() + 4 * row);
    }
  }

  void build(Executor* executor) {
    const int64_t taps = std::ssize(map_.taps);
    const int64_t centre = taps / 2;
    map_.lists.resize(centre + 1);
    Storage<int32_t>& everyone = map_.lists[0] = Storage<int32_t>(map_.inputs);
    std::iota(everyone.data(), everyone.data() + map_.inputs, 0);
    map_.taps[centre] = {everyone.data(), everyone.data(), map_.inputs};

    // One search serves a row of taps along w, if those are next to each other.
    const int64_t run = geometry_.dilation[2] == 1 ? geometry_.kernel_size[2] : 1;
    const Workers workers(executor, lesser(map_.inputs >> 11, centre));
    std::vector<Storage<int32_t>> scratch(workers.count());
    for (Storage<int32_t>& own : scratch) own = Storage<int32_t>(3 * (map_.inputs + kKeyPadding));
    workers.parallel_for(taps / run - centre / run, [&](int64_t item, int worker) {
      const int64_t first = (centre / run + item) * run;
      match_taps({greater(first, centre + 1), first + run}, scratch[worker]);
    });
  }

 private:
  // A step off one side of a field must not carry into the next. A tap that reaches further than
  // the voxels do finds nothing, and needs no room.
  Bounds with_margins(Bounds bounds) const {
    for (int axis = 1; axis < 4; ++axis) {
      const int64_t reach = geometry_.kernel_size[axis - 1] / 2 * geometry_.dilation[axis - 1];
      bounds.highest[axis] += lesser(reach, bounds.highest[axis] - bounds.lowest[axis]);
    }
    return bounds;
  }

  std::optional<int64_t> key_step(int64_t tap) const {
    const Size3 position = tap_position(tap, geometry_.kernel_size);
    int64_t step = 0;
    for (int axis = 1; axis < 4; ++axis) {
      const int64_t offset =
          (position[axis - 1] - geometry_.kernel_size[axis - 1] / 2) * geometry_.dilation[axis - 1];
      if (std::abs(offset) > span_.highest[axis] - span_.lowest[axis]) return std::nullopt;
      step += offset * format_.step(axis);
    }
    return step;
  }

  void match_taps(Range taps, Storage<int32_t>& scratch) const {
    const int64_t count = map_.inputs;
    const int64_t* keys = keys_.data();
    int32_t* candidates = scratch.data();
    int32_t* outputs = candidates + scratch.size() / 3;
    int32_t* inputs = outputs + scratch.size() / 3;
    bool searched = false;
    for (int64_t tap = taps.begin; tap < taps.end; ++tap) {
      const std::optional<int64_t> step = key_step(tap);
      if (!step) continue;
      if (!std::exchange(searched, true)) {
        with_kernels<MapKernels>(
            [&](auto kernels) { kernels.search(keys, count, *step, candidates); });
      }
      // Written without a branch, which would be a coin toss.
      int64_t found = 0;
      for (int32_t i = 0; i < count; ++i) {
        const int32_t candidate = candidates[i];
        const int32_t hit = keys[candidate] == keys[i] + *step ? 1 : 0;
        outputs[found] = i;
        inputs[found] = candidate;
        found += hit;
        candidates[i] = candidate + hit;
      }
      const int64_t last = std::ssize(map_.taps) - 1;
      Storage<int32_t>& list = map_.lists[tap - last / 2] = Storage<int32_t>(2 * found);
      std::copy_n(inputs, found, list.data());
      std::copy_n(outputs, found, list.data() + found);
      map_.taps[tap] = {list.data(), list.data() + found, found};
      map_.taps[last - tap] = {list.data() + found, list.data(), found};
    }
  }

  const SparseGeometry& geometry_;
  MapData& map_;
  Bounds span_;
  KeyFormat format_;
  Storage<int64_t> keys_;
};

// Lists every live pair under its output's key, sorts them, and numbers the distinct keys.
class StridedBuilder {
 public:
  StridedBuilder(const TensorView& indices, const SparseGeometry& geometry, Bounds bounds,
                 MapData& map)
      : geometry_(geometry),
        map_(map),
        in_format_(bounds),
        out_format_(output_bounds(bounds)),
        keys_(sort_inputs(indices, in_format_, map)) {
    for (int axis = 0; axis < 3; ++axis) {
      for (int64_t tap = 0; tap < geometry.kernel_size[axis]; ++tap) {
        const int64_t reach = tap * geometry.dilation[axis];
        taps_[axis].push_back({reach / geometry.stride[axis], reach % geometry.stride[axis]});
      }
      live_[axis].resize(taps_[axis].size());
    }
  }

  void build() {
    list_pairs();
    sort_by_key(entries_, pairs_, out_format_.bits());
    number_outputs();
  }

 private:
  struct Tap {
    int64_t quotient;
    int64_t remainder;
  };

  struct LiveTap {
    int64_t number;
    int64_t field;  // The output's coordinate, in its place in a key.
  };

  Bounds output_bounds(Bounds bounds) const {
    for (int axis = 0; axis < 3; ++axis) {
      const int64_t reach = (geometry_.kernel_size[axis] - 1) * geometry_.dilation[axis];
      const auto to_output = [&](int64_t coordinate) {
        return clamp((coordinate + geometry_.padding[axis]) / geometry_.stride[axis], 0,
                     map_.out_shape[axis] - 1);
      };
      bounds.lowest[axis + 1] = to_output(bounds.lowest[axis + 1] - reach);
      bounds.highest[axis + 1] = to_output(bounds.highest[axis + 1]);
    }
    return bounds;
  }

  std::span<const LiveTap> live_taps(int axis, int64_t key) {
    const auto padded =
        static_cast<uint32_t>(in_format_.coordinate(key, axis + 1) + geometry_.padding[axis]);
    const auto stride = static_cast<uint32_t>(geometry_.stride[axis]);
    const Range grid{0, map_.out_shape[axis]};
    size_t count = 0;
    for (int64_t number = 0; number < std::ssize(taps_[axis]); ++number) {
      const Tap& tap = taps_[axis][number];
      const int64_t output = padded / stride - tap.quotient;
      const bool live = (tap.remainder == padded % stride) & grid.contains(output);
      live_[axis][count] = {number, out_format_.field(axis + 1, live ? output : 0)};
      count += live ? 1 : 0;
    }
    return {live_[axis].data(), count};
  }

  void list_pairs() {
    const Size3& kernel = geometry_.kernel_size;
    entries_ = Storage<Entry>(4 * map_.inputs);
    for (int32_t position = 0; position < map_.inputs; ++position) {
      const int64_t key = keys_[position];
      const int64_t batch = out_format_.field(0, in_format_.coordinate(key, 0));
      const std::array live{live_taps(0, key), live_taps(1, key), live_taps(2, key)};
      make_room(std::ssize(live[0]) * std::ssize(live[1]) * std::ssize(live[2]));
      for (const LiveTap& d : live[0]) {
        for (const LiveTap& h : live[1]) {
          for (const LiveTap& w : live[2]) {
            const int64_t tap = (d.number * kernel[1] + h.number) * kernel[2] + w.number;
            entries_[pairs_++] = {batch + d.field + h.field + w.field, position,
                                  static_cast<int32_t>(tap)};
          }
        }
      }
    }
  }

  void make_room(int64_t more) {
    if (pairs_ + more <= entries_.size()) return;
    Storage<Entry> larger(2 * (pairs_ + more));
    std::copy_n(entries_.data(), pairs_, larger.data());
    entries_ = std::move(larger);
  }

  void number_outputs() {
    std::vector<int64_t> next(map_.taps.size());
    for (int64_t i = 0; i < pairs_; ++i) {
      ++map_.taps[entries_[i].tap].count;
      map_.outputs += i == 0 || entries_[i].key != entries_[i - 1].key ? 1 : 0;
    }
    kMapChecks.in_range("the number of output voxels", map_.outputs, 0, kInt32Max);
    int32_t* inputs = map_.lists.emplace_back(pairs_).data();
    int32_t* outputs = map_.lists.emplace_back(pairs_).data();
    int64_t first = 0;
    for (size_t tap = 0; tap < next.size(); first += map_.taps[tap++].count) {
      map_.taps[tap].inputs = inputs + first;
      map_.taps[tap].outputs = outputs + first;
      next[tap] = first;
    }

    Storage<int64_t> out_keys(map_.outputs);
    int32_t output = -1;
    for (int64_t i = 0; i < pairs_; ++i) {
      const Entry& entry = entries_[i];
      output += i == 0 || entry.key != entries_[i - 1].key ? 1 : 0;
      out_keys[output] = entry.key;
      inputs[next[entry.tap]] = entry.index;
      outputs[next[entry.tap]++] = output;
    }
    map_.out_indices = Storage<int32_t>(4 * map_.outputs);
    for (int64_t i = 0; i < 4 * map_.outputs; ++i) {
      map_.out_indices[i] =
          static_cast<int32_t>(out_format_.coordinate(out_keys[i / 4], static_cast<int>(i % 4)));
    }
  }

  const SparseGeometry& geometry_;
  MapData& map_;
  KeyFormat in_format_;
  KeyFormat out_format_;
  Storage<int64_t> keys_;
  std::array<std::vector<Tap>, 3> taps_;
  std::array<std::vector<LiveTap>, 3> live_;
  Storage<Entry> entries_;
  int64_t pairs_ = 0;
};

// The planner balances by these counts.
void count_pairs(MapData& map) {
  map.pairs_before.assign(ceil_div(map.outputs, MapData::kGranule) + 1, 0);
  for (const TapPairs& tap : map.taps) {
    for (int64_t i = 0; i < tap.count;) {
      const int64_t granule = tap.outputs[i] / MapData::kGranule;
      const int64_t end = (granule + 1) * MapData::kGranule;
      const int64_t found = std::count_if(
          tap.outputs + i, tap.outputs + lesser(i + MapData::kGranule, tap.count),
          [limit = static_cast<int32_t>(end - 1)](int32_t output) { return output <= limit; });
      map.pairs_before[granule + 1] += found;
      i += found;
    }
  }
  std::partial_sum(map.pairs_before.begin(), map.pairs_before.end(), map.pairs_before.begin());
}

}  // namespace

SparseMap sparse_map(const TensorView& indices, const SparseGeometry& geometry,
                     Executor* executor) {
  auto map = std::make_shared<MapData>();
  map->out_shape = out_shape_of(geometry);
  const Size3& grid = geometry.spatial_shape;
  const Bounds bounds =
      check_voxels(kMapChecks, indices, {kInt32Max + 1, grid[0], grid[1], grid[2]});
  map->inputs = indices.shape[0];
  map->kernel = geometry.kernel_size;
  map->submanifold = geometry.submanifold;
  map->taps.resize(volume_of(geometry.kernel_size));
  if (geometry.submanifold) {
    SubmanifoldBuilder(indices, geometry, bounds, *map).build(executor);
  } else {
    StridedBuilder(indices, geometry, bounds, *map).build();
  }
  count_pairs(*map);
  return SparseMap(std::move(map));
}

SparseMap::SparseMap(std::shared_ptr<const MapData> data) : data_(std::move(data)) {
  require(data_ != nullptr, "SparseMap: make one with sparse_map");
}

TensorView SparseMap::out_indices() const {
  return {data_->out_indices.data(), DType::int32, {data_->outputs, 4}};
}
Size3 SparseMap::out_shape() const { return data_->out_shape; }
int64_t SparseMap::num_pairs() const { return data_->pairs_before.back(); }

}  // namespace tilery
