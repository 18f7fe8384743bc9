// Strided and transposed maps. A tap moves voxels without changing their order, so filtering the
// sorted inputs, an axis at a time, gives its pairs already in order. One sort of all the pairs by
// their outputs' keys then numbers the outputs.
#include <numeric>

#include "ops/sparse_conv3d/kernels.hpp"
#include "ops/sparse_conv3d/map.hpp"

namespace tilery::ops::sparse_conv3d {
namespace {

class StridedBuilder {
 public:
  StridedBuilder(VoxelSet& in, const SparseGeometry& geometry, const Bounds& bounds, MapData& map)
      : geometry_(geometry),
        in_(in),
        map_(map),
        out_shape_(out_shape_of(geometry)),
        in_format_(kMapChecks, bounds),
        out_format_(kMapChecks, output_bounds(bounds)) {}

  void build() {
    const int64_t most_pairs = saturating_product(in_.count, most_taps_of_a_voxel());
    const KeySort sort(most_pairs, out_format_.bits());
    const int64_t room = in_.count + kKeyPadding;
    const int64_t pair_room = saturating_add(most_pairs, kKeyPadding);
    // The filters' lists are done with before the pairs are sorted, so they share that scratch.
    const int64_t filter_bytes = 9 * room * 8;
    ThreadWorkspace workspace;
    auto [keys, positions, scratch] = workspace.carve<int64_t, int64_t, std::byte>(
        {pair_room, pair_room, greater(sort.scratch_bytes(), filter_bytes)});
    auto* next = reinterpret_cast<int64_t*>(scratch);
    for (int axis = 0; axis < 3; ++axis, next += 3 * room)
      lists_[axis] = {next, next + room, next + 2 * room};
    lists_[3] = {nullptr, keys, positions};

    const MovedVoxels& all = lists_[0];
    sort_inputs(in_format_, map_, in_, all.keys, scratch + round_up(3 * room * 8, kLineBytes));
    for (int64_t i = 0, count = in_.count; i < count; ++i) {
      all.out_keys[i] = out_format_.part(0, in_format_.coordinate(all.keys[i], 0));
    }
    std::iota(all.positions, all.positions + in_.count, int64_t{0});
    filter(0, in_.count, 0);
    number_outputs(sort, keys, positions, scratch);
  }

 private:
  AxisMove move_of(int axis, int64_t tap) const {
    const int64_t reach = tap * geometry_.dilation[axis] - geometry_.padding[axis];
    const int64_t stride = geometry_.stride[axis];
    AxisMove move{.limit = out_shape_[axis]};
    (geometry_.transposed ? move.multiplier : move.divisor) = stride;
    move.offset = geometry_.transposed ? reach : -reach;
    return move;
  }

  Bounds output_bounds(Bounds bounds) const {
    for (int axis = 0; axis < 3; ++axis) {
      const auto moved = [&](int64_t coordinate, int64_t tap) {
        const AxisMove move = move_of(axis, tap);
        return clamp((coordinate * move.multiplier + move.offset) / move.divisor, 0,
                     move.limit - 1);
      };
      const int64_t last = geometry_.kernel_size[axis] - 1;
      int64_t& lowest = bounds.lowest[axis + 1];
      int64_t& highest = bounds.highest[axis + 1];
      lowest = lesser(moved(lowest, 0), moved(lowest, last));
      highest = greater(moved(highest, 0), moved(highest, last));
    }
    return bounds;
  }

  int64_t most_taps_of_a_voxel() const {
    int64_t taps = 1;
    for (int axis = 0; axis < 3; ++axis) {
      const int64_t divisor = move_of(axis, 0).divisor;
      const int64_t period = divisor / std::gcd(divisor, geometry_.dilation[axis]);
      taps *= lesser(ceil_div(geometry_.kernel_size[axis], period), out_shape_[axis]);
    }
    return taps;
  }

  // `taps` numbers the taps chosen on the earlier axes.
  void filter(int axis, int64_t count, int64_t taps) {  // NOLINT(misc-no-recursion): three deep.
    for (int64_t tap = 0; tap < geometry_.kernel_size[axis] && count > 0; ++tap) {
      allow_interrupt();
      AxisMove move = move_of(axis, tap);
      move.from = in_format_.field(axis + 1);
      move.to = out_format_.field(axis + 1);
      const int64_t live = kernels_.move(move, lists_[axis], count, lists_[axis + 1]);
      const int64_t number = taps * geometry_.kernel_size[axis] + tap;
      if (axis < 2) {
        filter(axis + 1, live, number);
        continue;
      }
      map_.taps[number].count = live;
      lists_[3].out_keys += live;
      lists_[3].positions += live;
    }
  }

  void number_outputs(const KeySort& sort, int64_t* keys, const int64_t* positions,
                      std::byte* scratch) {
    const int64_t count = lists_[3].out_keys - keys;
    uint64_t* pairs = map_.lists.emplace_back(std::make_shared<Storage<uint64_t>>(count))->data();
    int64_t outputs = 0;
    sort.run(keys, count, scratch,
             [&, last = int64_t{-1}, found = int64_t{0}](int64_t key, int64_t pair) mutable {
               found += key != last ? 1 : 0;
               keys[found - 1] = last = key;
               pairs[pair] = static_cast<uint64_t>(positions[pair] | (found - 1) << 32);
               outputs = found;
             });
    kMapChecks.in_range("the number of output voxels", outputs, 0, kInt32Max);
    for (TapPairs& tap : map_.taps) {
      tap = TapPairs::of(pairs, tap.count);
      pairs += tap.count;
    }

    auto out = std::make_shared<VoxelSet>(
        VoxelSet{outputs, out_shape_, Storage<int32_t>(4 * outputs), Storage<int32_t>(outputs)});
    std::iota(out->rows.data(), out->rows.data() + outputs, 0);
    const KeyFormat format = out_format_;
    int32_t* to = out->indices.data();
    for (const int64_t key : std::span(keys, outputs)) {
      for (const int axis : {0, 1, 2, 3}) *to++ = format.coordinate(key, axis);
    }
    map_.out = std::move(out);
  }

  const SparseGeometry& geometry_;
  VoxelSet& in_;
  MapData& map_;
  Size3 out_shape_;
  KeyFormat in_format_;
  KeyFormat out_format_;
  std::array<MovedVoxels, 4> lists_;  // Those still live before each axis, and then all the pairs.
  const MapEntries& kernels_ = choose_map_kernel(active_features()).entries(kMapChecks);
};

}  // namespace

void build_strided(VoxelSet& in, const SparseGeometry& geometry, const Bounds& bounds,
                   MapData& map) {
  StridedBuilder(in, geometry, bounds, map).build();
}

}  // namespace tilery::ops::sparse_conv3d
