#include "ops/sparse_conv3d/cpu/kernels.hpp"
#include "simd/vector.hpp"

namespace tilery::ops::sparse_conv3d {

using namespace TILERY_ISA;

// Queries ascend as the keys do, so a vector of them is answered by a short window of keys. Each
// key of the window is compared with all the queries; nothing depends on a single comparison.
template <Isa kBuild>
void MapKernels<kBuild>::search(const int64_t* keys, int64_t count, int64_t step, int32_t* places) {
  constexpr int kQueries = kLanesOf<I64>;
  constexpr int kWindow = 2 * kQueries;
  int64_t start = 0;
  for (int64_t first = 0; first < count; first += kQueries) {
    const int last = static_cast<int>(lesser(kQueries, count - first)) - 1;
    const I64 queries = load<I64>(keys + first) + step;
    const int64_t last_query = keys[first + last] + step;
    I64 below = splat<I64>(start);
    do {
      TILERY_UNROLL
      for (int i = 0; i < kWindow; ++i) below = keys[start + i] < queries ? below + 1 : below;
      start += kWindow;
    } while (keys[start - 1] < last_query);
    const I32 halves = bits_as<I32>(below);
    store(places + first, shuffle(halves, halves, [](int i, int) { return 2 * i; }));
    start = places[first + last];
  }
}

// Taps lie along the lanes. With the divisions done beforehand, a slot is a few comparisons.
template <Isa kBuild>
void MapKernels<kBuild>::write_pairs(const PairsJob& job, Range voxels) {
  for (int64_t voxel = voxels.begin; voxel < voxels.end; ++voxel) {
    const int32_t* row = job.indices + voxel * job.row_stride;
    uint32_t quotient[3];
    uint32_t remainder[3];
    for (int axis = 0; axis < 3; ++axis) {
      const uint32_t shifted = row[(axis + 1) * job.column_stride] + job.padding[axis];
      quotient[axis] = shifted / job.stride[axis];
      remainder[axis] = shifted % job.stride[axis];
    }
    for (int64_t tap = 0; tap < job.taps; tap += kLanes) {
      U32 at[4] = {splat<U32>(static_cast<uint32_t>(row[0]))};
      U32 key = at[0];
      U32 dead{};
      TILERY_UNROLL
      for (int axis = 0; axis < 3; ++axis) {
        // A negative coordinate wraps, and fails the same test as one past the end.
        at[axis + 1] = quotient[axis] - load<U32>(job.quotients[axis] + tap);
        dead = at[axis + 1] >= job.out_shape[axis] ? ~0U : dead;
        dead = load<U32>(job.remainders[axis] + tap) != remainder[axis] ? ~0U : dead;
        key = key * job.out_shape[axis] + at[axis + 1];
      }
      const int64_t slot = voxel * job.taps + tap;
      // Whole vectors may spill into the slots of the tile's later voxels.
      const int64_t room = voxels.end * job.taps - slot;
      store_up_to(job.keys + slot, key | dead, 4 * room);
      for (U32& coordinate : at) coordinate |= dead;
      const U32 even[2] = {zip<0>(at[0], at[2]), zip<1>(at[0], at[2])};
      const U32 odd[2] = {zip<0>(at[1], at[3]), zip<1>(at[1], at[3])};
      const U32 rows[4] = {zip<0>(even[0], odd[0]), zip<1>(even[0], odd[0]),
                           zip<0>(even[1], odd[1]), zip<1>(even[1], odd[1])};
      TILERY_UNROLL
      for (int64_t i = 0; i < 4; ++i) {
        if (i * kLanes >= 4 * room) break;
        store_up_to(job.coordinates + 4 * slot + i * kLanes, rows[i], 4 * (4 * room - i * kLanes));
      }
    }
  }
}

template struct MapKernels<kIsa>;

}  // namespace tilery::ops::sparse_conv3d
