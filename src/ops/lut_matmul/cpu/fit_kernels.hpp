// The inner loop of lut_quantize.
#pragma once

#include "base/elements.hpp"
#include "target/isa.hpp"

namespace tilery::ops::lut_matmul {

inline constexpr int kCandidates = 16;

struct Fit {
  int64_t bits = 0;
  float levels[16] =
      {};  // Ascending. Unused for even codes, whose levels are -2^(bits - 1) and up.
  // Values, in the levels' units, that a group's most extreme weight is tried at.
  float candidates[kCandidates] = {};
};

struct FitEntries {
  void (*widen_row)(DType dtype, const void* from, int64_t count, float* to);

  // Finds the scale that brings the levels nearest to these weights, in least squares, and each
  // weight's code under it. The scale is NaN if a weight is not finite. Neither depends on the
  // instruction set.
  BFloat16 (*fit_group)(const Fit& fit, const float* weights, int64_t count, uint8_t* codes);
};

}  // namespace tilery::ops::lut_matmul
