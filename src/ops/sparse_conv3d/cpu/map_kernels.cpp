#include "ops/sparse_conv3d/cpu/kernels.hpp"
#include "simd/vector.hpp"

namespace tilery::ops::sparse_conv3d {

using namespace TILERY_ISA;

namespace {

constexpr int kKeys = kLanesOf<I64>;

TILERY_INLINE I64 key_lanes() {
  I64 numbers{};
  for (int lane = 0; lane < kKeys; ++lane) numbers[lane] = lane;
  return numbers;
}

// Queries ascend as the keys do, so a vector of them is mostly answered by a window of two vectors
// of keys, by a binary search in registers. Those that it cannot answer lead the next vector.
template <int kTaps>
void match_run(const int64_t* keys, int64_t count, int64_t distance, uint64_t* pairs, int64_t room,
               int64_t* found) {
  uint64_t* next[kTaps];
  TILERY_UNROLL
  for (int tap = 0; tap < kTaps; ++tap) next[tap] = pairs + tap * room;
  for (int64_t first = 0, start = 0; first < count;) {
    const I64 low = load<I64>(keys + start);
    const I64 high = load<I64>(keys + start + kKeys);
    const I64 queries = load<I64>(keys + first) + distance;
    const uint32_t answered =
        lanes_below(queries, splat<I64>(keys[start + 2 * kKeys - 1] - kTaps + 2));
    I64 place{};
    TILERY_UNROLL
    for (int64_t half = kKeys; half > 0; half /= 2) {
      place = pick(low, high, place + (half - 1)) < queries ? place + half : place;
    }
    const I64 origin = (key_lanes() << 32) + (first << 32 | start);
    TILERY_UNROLL
    for (int tap = 0; tap < kTaps; ++tap) {
      const I64 candidates = pick(low, high, place);
      next[tap] += compress_store(next[tap], origin + place,
                                  lanes_equal(candidates, queries + tap) & answered);
      place = candidates == queries + tap ? place + 1 : place;
    }
    first += __builtin_popcount(answered);
    const I64 query = splat<I64>(keys[first] + distance);
    start += __builtin_popcount(lanes_below(low, query) | lanes_below(high, query) << kKeys);
  }
  TILERY_UNROLL
  for (int tap = 0; tap < kTaps; ++tap) found[tap] = next[tap] - (pairs + tap * room);
}

void match(const int64_t* keys, int64_t count, int64_t distance, int64_t taps, uint64_t* pairs,
           int64_t room, int64_t* found) {
  with_count<kLongestRun>(
      taps, [&]<int kTaps>() { match_run<kTaps>(keys, count, distance, pairs, room, found); });
}

int64_t move(const AxisMove& given, const MovedVoxels& given_from, int64_t count,
             const MovedVoxels& given_to) {
  // Copies, which no store below could change.
  const AxisMove move = given;
  const MovedVoxels from = given_from;
  const MovedVoxels to = given_to;
  const bool by_shift = (move.divisor & (move.divisor - 1)) == 0;
  const int shift = __builtin_ctzll(move.divisor);
  const auto divisor = static_cast<uint64_t>(move.divisor);
  int64_t live = 0;
  for (int64_t i = 0; i < count; i += kKeys) {
    const U64 keys = load<U64>(from.keys + i);
    U64 scaled = (keys >> move.from.shift & move.from.mask) + move.from.origin;
    if (move.multiplier != 1) scaled *= move.multiplier;
    scaled += move.offset;
    const U64 moved = by_shift ? scaled >> shift : scaled / divisor;
    const U64 back = by_shift ? moved << shift : moved * divisor;
    const uint32_t lanes = lanes_equal(bits_as<I64>(back), bits_as<I64>(scaled)) &
                           ~lanes_below(bits_as<I64>(scaled), I64{}) &
                           lanes_below(bits_as<I64>(moved), splat<I64>(move.limit)) &
                           ((1U << lesser(count - i, kKeys)) - 1);
    const U64 out_keys = load<U64>(from.out_keys + i) + ((moved - move.to.origin) << move.to.shift);
    if (to.keys != nullptr) compress_store(to.keys + live, bits_as<I64>(keys), lanes);
    compress_store(to.out_keys + live, bits_as<I64>(out_keys), lanes);
    live += compress_store(to.positions + live, load<I64>(from.positions + i), lanes);
  }
  return live;
}

// Taps lie along the lanes. With the divisions done beforehand, a slot is a few comparisons.
void write_pairs(const PairsJob& job, Range voxels) {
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

constexpr MapEntries kEntries{match, move, write_pairs};

}  // namespace
}  // namespace tilery::ops::sparse_conv3d

namespace tilery {

template <>
const ops::sparse_conv3d::MapEntries&
entries_in<ops::sparse_conv3d::MapEntries, TILERY_ISA::kIsa>() {
  return ops::sparse_conv3d::kEntries;
}

}  // namespace tilery
