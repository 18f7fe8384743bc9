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

// The pairs of one tap, as positions in sorted order. Both lists ascend, and have no repeats.
struct TapPairs {
  const int32_t* inputs = nullptr;
  const int32_t* outputs = nullptr;
  int64_t count = 0;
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

template <Isa>
struct MapKernels {
  // places[i] = how many keys are below keys[i] + step. May write kKeyPadding places too many.
  static void search(const int64_t* keys, int64_t count, int64_t step, int32_t* places);

  static void write_pairs(const PairsJob& job, Range voxels);
};

inline constexpr int64_t kMaxTileRows = 8;

// Channels, padded so that any instruction set's vectors fit a whole number of times.
TILERY_INLINE constexpr int64_t padded(int64_t channels) {
  return round_up(channels, kLineBytes / 4);
}

// Offsets into a core's scratch, and the block that it was sized for.
struct ScratchLayout {
  int64_t output_block = 0;
  int64_t sums = 0;      // float [output_block + 1][padded out_channels]
  int64_t gathered = 0;  // float [kMaxTileRows][padded in_channels]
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
  const int32_t* input_rows = nullptr;
  const int32_t* output_rows = nullptr;  // Null if rows are positions.
  float* packed_weights = nullptr;       // padded(in) * padded(out) floats for each tap.
  ScratchLayout layout{};
};

template <Isa>
struct ConvKernels {
  // `weights` is the tap's [out_channels][in_channels], with `stride` elements between rows.
  static void pack_tap(const ConvJob& job, int64_t tap, const void* weights, int64_t stride);

  static void convolve(const ConvJob& job, Range outputs, std::byte* scratch);
};

}  // namespace tilery::ops::sparse_conv3d
