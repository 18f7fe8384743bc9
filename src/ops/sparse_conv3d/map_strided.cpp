#include "ops/sparse_conv3d/map.hpp"

namespace tilery::ops::sparse_conv3d {
namespace {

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

}  // namespace

void build_strided(const TensorView& indices, const SparseGeometry& geometry, const Bounds& bounds,
                   MapData& map) {
  StridedBuilder(indices, geometry, bounds, map).build();
}

}  // namespace tilery::ops::sparse_conv3d
