// The contract between the sparse calls and their CPU kernels.
#pragma once

#include <cstddef>

#include "base/math.hpp"
#include "target/isa.hpp"
#include "tilery/tensor.hpp"

namespace tilery::ops::sparse_conv3d {

// Sorted keys are followed by this many copies of a key that is above any query.
inline constexpr int64_t kKeyPadding = 32;
inline constexpr int64_t kEndKey = int64_t{1} << 62;

// The pairs of one tap, as positions in sorted order. Both lists ascend. Only a map with
// `repeats` names a position twice in one.
// A pair is one 64-bit word, so that a vector of them is stored at once.
struct TapPairs {
  const int32_t* inputs = nullptr;
  const int32_t* outputs = nullptr;
  int64_t count = 0;

  // Of words with the input in the low half.
  TILERY_INLINE static TapPairs of(const uint64_t* pairs, int64_t count) {
    const auto* halves = reinterpret_cast<const int32_t*>(pairs);
    return {halves, halves + 1, count};
  }
  TILERY_INLINE TapPairs reversed() const { return {outputs, inputs, count}; }
  TILERY_INLINE int32_t input(int64_t pair) const { return half(inputs + 2 * pair); }
  TILERY_INLINE int32_t output(int64_t pair) const { return half(outputs + 2 * pair); }

  // The first pair whose output is at this position or later.
  TILERY_INLINE int64_t first_from(int64_t position) const {
    Range pairs{0, count};
    while (!pairs.empty()) {
      const int64_t middle = pairs.begin + pairs.size() / 2;
      pairs = output(middle) < position ? Range{middle + 1, pairs.end} : Range{pairs.begin, middle};
    }
    return pairs.begin;
  }

 private:
  TILERY_INLINE static int32_t half(const int32_t* at) {
    int32_t value = 0;
    __builtin_memcpy(&value, at, sizeof value);  // It was written as part of a uint64_t.
    return value;
  }
};

// The most taps along w that one search serves.
inline constexpr int kLongestRun = 3;

// Where a key holds one coordinate.
struct KeyField {
  int64_t origin = 0;
  int64_t shift = 0;
  int64_t mask = 0;
};

// What a tap does along one axis: c becomes (c * multiplier + offset) / divisor, if that is a whole
// number from 0 to limit - 1.
struct AxisMove {
  int64_t multiplier = 1;
  int64_t offset = 0;
  int64_t divisor = 1;
  int64_t limit = 0;
  KeyField from{};
  KeyField to{};
};

// Voxels on their way through a tap. Each array has kKeyPadding of room to spare.
struct MovedVoxels {
  int64_t* keys = nullptr;      // May be null after the last axis.
  int64_t* out_keys = nullptr;  // The fields moved so far.
  int64_t* positions = nullptr;
};

struct PairsJob {
  const int32_t* indices = nullptr;
  int64_t row_stride = 0;
  int64_t column_stride = 0;
  int64_t taps = 0;
  const int32_t* quotients[3] = {};  // Of each tap's position by the stride; padded to lines.
  const int32_t* remainders[3] = {};
  uint32_t stride[3] = {};
  uint32_t padding[3] = {};
  uint32_t out_shape[3] = {};
  int32_t* keys = nullptr;
  int32_t* coordinates = nullptr;
};

struct MapEntries {
  // For each t below `taps`, lists at pairs + t * room the positions whose keys lie distance + t
  // apart: the higher as the input. `distance` is positive.
  void (*match)(const int64_t* keys, int64_t count, int64_t distance, int64_t taps, uint64_t* pairs,
                int64_t room, int64_t* found);

  // Returns how many are still live.
  int64_t (*move)(const AxisMove& move, const MovedVoxels& from, int64_t count,
                  const MovedVoxels& to);

  void (*write_pairs)(const PairsJob& job, Range voxels);
};

inline constexpr int64_t kMaxTileRows = 8;
inline constexpr int64_t kMaxSliceWords = 512;
inline constexpr int64_t kLinkBytes = 16;
inline constexpr int64_t kSpareLinks = 2 * kMaxTileRows;  // Also how far ahead rows are prefetched.

// Channels, padded so that any instruction set's vectors fit a whole number of times.
TILERY_INLINE constexpr int64_t padded(int64_t channels) {
  return round_up(channels, kLineBytes / 4);
}

// Offsets into a core's scratch, and the block that it was sized for.
struct ScratchLayout {
  int64_t output_block = 0;
  int64_t sums = 0;      // float [output_block + 1][padded out_channels]
  int64_t gathered = 0;  // float [kMaxTileRows][kMaxSliceWords]
  int64_t links = 0;     // [output_block + kSpareLinks]
  int64_t cursors = 0;   // int64 [taps]
};

// Strides count elements.
struct ConvJob {
  DType dtype = DType::float32;
  int64_t in_channels = 0;
  int64_t out_channels = 0;
  const void* features = nullptr;
  int64_t feature_stride = 0;
  const void* bias = nullptr;
  void* out = nullptr;
  int64_t out_stride = 0;
  const TapPairs* taps = nullptr;
  int64_t tap_count = 0;
  const int32_t* input_rows = nullptr;  // Each by position.
  const int32_t* output_rows = nullptr;
  bool repeats = false;  // As the map has it.
  bool relu = false;
  float* packed_weights = nullptr;  // padded(in) * padded(out) floats for each tap.
  ScratchLayout layout{};
};

// One tap's [out_channels][in_channels]. One of the strides is 1.
struct TapWeights {
  const void* first;
  int64_t out_stride;
  int64_t in_stride;
};

// What a pool knows of each of its outputs, by position. A max pool has the first, and an average
// pool the second.
struct PoolShares {
  int32_t* winners = nullptr;  // [outputs][padded channels]: the input's position, or -1.
  float* counts = nullptr;     // [outputs]: its inputs, or 1 if it has none.
};

struct ConvEntries {
  void (*pack_tap)(const ConvJob& job, int64_t tap, const TapWeights& weights);
  void (*convolve)(const ConvJob& job, Range outputs, std::byte* scratch);

  void (*max_pool)(const ConvJob& job, Range outputs, std::byte* scratch);
  void (*avg_pool)(const ConvJob& job, const PoolShares& shares, Range outputs, std::byte* scratch);
  void (*find_winners)(const ConvJob& job, const PoolShares& shares, Range outputs,
                       std::byte* scratch);
  // The job is on the inverse map, and its features are the gradient of the pool's outputs.
  void (*spread)(const ConvJob& job, const PoolShares& shares, Range inputs, std::byte* scratch);
};

// A weight's gradient adds a tap's pairs in chunks of this many, and then the chunks in order. So
// its bits follow from the map alone, and rounding grows far more slowly than in one long sum.
inline constexpr int64_t kChunkPairs = 128;
inline constexpr int64_t kChunkChannels = 192;  // The most that are gathered at once.
// An odd number of lines, so that a column of the gathered gradients uses every set of L1.
inline constexpr int64_t kChunkStride = kChunkChannels + kLineBytes / 4;

struct WeightGradLayout {
  int64_t output_block = 0;
  int64_t features = 0;  // float [kChunkPairs * kChunkChannels], in panels.
  int64_t grads = 0;     // float [kChunkPairs][kChunkStride]
  int64_t cursors = 0;   // int64 [taps]
};

// Strides count elements.
struct WeightGradJob {
  DType dtype = DType::float32;
  int64_t in_channels = 0;
  int64_t out_channels = 0;
  const void* features = nullptr;
  int64_t feature_stride = 0;
  const void* grad_out = nullptr;
  int64_t grad_stride = 0;
  const TapPairs* taps = nullptr;
  int64_t tap_count = 0;
  const int32_t* input_rows = nullptr;  // Each by position.
  const int32_t* output_rows = nullptr;
  int64_t outputs = 0;
  void* grad_weight = nullptr;
  void* grad_bias = nullptr;
  float* sums = nullptr;  // [tap_count][out_channels][padded in_channels]
  WeightGradLayout layout{};
};

struct WeightGradEntries {
  void (*add_up_taps)(const WeightGradJob& job, Range taps, Range filters, std::byte* scratch);
  void (*add_up_bias)(const WeightGradJob& job, Range filters);
};

}  // namespace tilery::ops::sparse_conv3d
