#include <numeric>

#include "base/parallel.hpp"
#include "ops/sparse_conv3d/map.hpp"
#include "simd/dispatch.hpp"

namespace tilery::ops::sparse_conv3d {
namespace {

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

}  // namespace

void build_submanifold(const TensorView& indices, const SparseGeometry& geometry,
                       const Bounds& bounds, Executor* executor, MapData& map) {
  SubmanifoldBuilder(indices, geometry, bounds, map).build(executor);
}

}  // namespace tilery::ops::sparse_conv3d
