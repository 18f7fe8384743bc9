// GGUF's block types, each as a format of ours that holds it without loss.
#pragma once

#include <string_view>

#include "ops/lut_matmul/weights/build.hpp"

namespace tilery::ops::lut_matmul {

struct GgufType {
  std::string_view name;
  WeightFormat format;  // One table serves the whole matrix.
  int64_t block_bytes;
  // Writes `count` blocks to a column's rows.
  void (*unpack)(const uint8_t* blocks, int64_t count, const WeightsBuilder::Column& column);
  std::array<int8_t, 16> table;
};

std::span<const GgufType> gguf_types();

}  // namespace tilery::ops::lut_matmul
