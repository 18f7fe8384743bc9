#pragma once

#include "base/memory.hpp"
#include "ops/lut_matmul/cpu/kernels.hpp"
#include "tilery/lut_matmul.hpp"

namespace tilery {

struct detail::PackedCodes {
  Storage<uint8_t> lines;
  Storage<uint8_t> tables;
  ops::lut_matmul::Codes codes;  // Points into the two above.

  // One column's weights, for k in `depth`.
  void decode(int64_t column, Range depth, int8_t* weights) const;
};

}  // namespace tilery
