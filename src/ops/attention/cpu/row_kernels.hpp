// The kernels around attention, each for one head of one token.
#pragma once

#include "target/isa.hpp"
#include "tilery/tensor.hpp"

namespace tilery::ops::attention {

// Of one position.
struct Angles {
  DType dtype;  // That of the row, or float32.
  const void* cos;
  const void* sin;
  int64_t pairs;
  bool interleaved;
};

struct RowEntries {
  // Both take `offsets` off the row first, unless that is null. The scale takes the largest
  // magnitude to 127; it is not finite if the row is not.
  float (*int8_scale)(DType dtype, const void* row, const float* offsets, int64_t size);
  void (*quantise)(DType dtype, const void* row, const float* offsets, int64_t size, float scale,
                   int8_t* to);

  // sums += weight * row. `sums` has room for whole vectors.
  void (*accumulate)(DType dtype, const void* row, int64_t size, float weight, float* sums);
  void (*round)(DType dtype, const float* sums, int64_t size, void* to);

  // Turns `pairs` pairs of elements by their angles. A pair is two neighbours if `interleaved`,
  // and otherwise lies `pairs` apart. `to` may be `row`.
  void (*rotate)(DType dtype, const void* row, const Angles& angles, void* to);
};

}  // namespace tilery::ops::attention
