#pragma once

#include "ops/attention/cpu/kernels.hpp"

namespace tilery::ops::attention {

// `token_axis` is 0 in a packed tensor, where the request starts at `first_row`. It is 1 in a
// padded one, and in pages, for which `request` is 0.
inline Rows rows_of(const TensorView& tensor, int token_axis, int64_t request, int64_t first_row) {
  const int64_t bytes = size_of(tensor.dtype);
  const int64_t start = (token_axis == 0 ? first_row : request) * tensor.strides[0];
  return {.data = static_cast<std::byte*>(const_cast<void*>(tensor.data)) + start * bytes,
          .token_step = tensor.strides[token_axis] * bytes,
          .head_step = tensor.strides[token_axis + 1] * bytes,
          .page_step = tensor.strides[0] * bytes};
}

}  // namespace tilery::ops::attention
