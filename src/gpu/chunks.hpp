// A chunk is 16 aligned bytes: a GPU's widest load or store.
#pragma once

#include "tilery/tensor.hpp"

namespace tilery::gpu {

inline int64_t address_of(const void* data) { return reinterpret_cast<intptr_t>(data); }

// Whether each row of the last axis is whole chunks.
inline bool is_in_chunks(const TensorView& tensor) {
  const int64_t bytes = size_of(tensor.dtype);
  int64_t bits = address_of(tensor.data) | tensor.shape.back() * bytes;
  for (int axis = 0; axis + 1 < tensor.rank(); ++axis) {
    if (tensor.shape[axis] > 1) bits |= tensor.strides[axis] * bytes;
  }
  return bits % 16 == 0;
}

}  // namespace tilery::gpu
