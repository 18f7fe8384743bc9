// From a span's exact sums to lut_linear's float totals.
#pragma once

#include "gpu/numbers.cuh"
#include "ops/lut_matmul/cuda/records.hpp"

namespace tilery::ops::lut_matmul::cuda {

using namespace gpu;

// A span's sum, below 2^22 in size, is added to these bits, and so is a float with no conversion:
// kFloatBias + sum. A scale has at most 22 significant bits, so kFloatBias * scale is exact.
inline constexpr int32_t kIntegerBias = 0x4b400000;
inline constexpr float kFloatBias = 0x1.8p23F;

// Reads a lane's two scales, of any dtype or none, without a branch.
struct ScaleReader {
  ScaleReader() = default;
  ScaleReader(const RecordForm& form, std::optional<DType> dtype)
      : first(dtype ? form.tables * kTableBytes : 0),
        bytes(form.scale_bytes),
        is_float16(dtype == DType::float16) {
    if (!dtype) return;
    choices[0] = bytes == 2 ? 0x1044 : 0x3210;
    choices[1] = bytes == 2 ? 0x3244 : 0x3210;
  }

  TILERY_DEVICE float operator()(const std::byte* span, int side) const {
    const auto word = *reinterpret_cast<const uint32_t*>(
        span + first + lane_index() / 4 * 2 * bytes + side * (bytes & 4));
    const uint32_t top = pick_bytes(word, __float_as_uint(1), choices[side]);
    const float half = widen(Float16{static_cast<uint16_t>(top >> 16)});
    return is_float16 ? half : __uint_as_float(top);
  }

  int first = 0;
  int bytes = 0;
  bool is_float16 = false;
  uint32_t choices[2] = {0x7654, 0x7654};  // From the bytes of the word, and those of 1.0f.
};

// What the codes of a lane's two neighbouring rows of x are worth.
struct alignas(8) RowScales {
  float of_row[2];
};

// A lane's four sums of one mma, which began at kIntegerBias: two columns, by two rows.
TILERY_DEVICE void add_scaled(float (&totals)[4], const int32_t (&sums)[4],
                              const float (&column_scales)[2], RowScales row_scales) {
  TILERY_UNROLL
  for (int i = 0; i < 4; ++i) {
    const float scale = column_scales[i / 2];
    const float scaled = fmaf(__uint_as_float(sums[i]), scale, -kFloatBias * scale);
    totals[i] = fmaf(scaled, row_scales.of_row[i % 2], totals[i]);
  }
}

}  // namespace tilery::ops::lut_matmul::cuda
