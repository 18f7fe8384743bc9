// The contract between permute and combine, and their CPU kernels.
#pragma once

#include <cstddef>

#include "base/math.hpp"
#include "target/isa.hpp"
#include "tilery/tensor.hpp"

namespace tilery::ops::dispatch_layout {

// Strides are in bytes.
struct ScatterJob {
  const std::byte* from = nullptr;
  int64_t from_stride = 0;
  std::byte* to = nullptr;
  int64_t to_stride = 0;
  int64_t bytes = 0;
  const int32_t* slots = nullptr;  // [token][width]
  int64_t width = 0;
  bool streaming = false;
};

struct Term {
  const std::byte* row;
  float weight;
};

struct MoveEntries {
  void (*scatter)(const ScatterJob& job, Range tokens);

  // The weighted rows of `size` elements, added in order in float32 and rounded once.
  void (*add_up)(DType dtype, const Term* terms, int64_t count, int64_t size, std::byte* to);

  float (*dot)(DType dtype, const std::byte* left, const std::byte* right, int64_t size);
};

}  // namespace tilery::ops::dispatch_layout
