// The GGUF types that our formats hold without loss.
#pragma once

#include "ops/lut_matmul/weights/build.hpp"

namespace tilery::ops::lut_matmul {

struct GgufType {
  std::string_view name;
  WeightFormat format;  // Less `group_n`: one table serves every column.
  int64_t block_bytes;
  void (*unpack)(const uint8_t* blocks, int64_t count, const ColumnRows& to);
  void (*pack)(uint8_t* blocks, int64_t count, const ColumnRows& from);  // It spoils `from`.
  std::array<int8_t, 16> table;
};

std::span<const GgufType> gguf_types();

}  // namespace tilery::ops::lut_matmul
