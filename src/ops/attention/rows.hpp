#pragma once

#include <cstddef>
#include "base/math.hpp"
#include "tilery/tensor.hpp"

namespace tilery::ops::attention {

// Where a token lies in a cache. One that is not paged has only page 0.
struct Place {
  int64_t page = 0;
  int64_t token = 0;
};

// A tensor's rows, by (outer, token, head). `outer` is a request, a page or, in a packed tensor, a
// request's first row. Strides are in bytes.
struct Rows {
  Rows() = default;
  Rows(const TensorView& tensor, bool is_packed)
      : data(static_cast<std::byte*>(const_cast<void*>(tensor.data))),
        outer_stride(tensor.strides[0] * size_of(tensor.dtype)),
        token_stride(tensor.strides[is_packed ? 0 : 1] * size_of(tensor.dtype)),
        head_stride(tensor.strides[is_packed ? 1 : 2] * size_of(tensor.dtype)) {}

  // Those from this outer index on.
  Rows from(int64_t outer) const {
    Rows rest = *this;
    rest.data += outer * outer_stride;
    return rest;
  }

  template <class T = std::byte>
  TILERY_IN_KERNELS T* at(int64_t outer, int64_t token, int64_t head) const {
    return reinterpret_cast<T*>(data + outer * outer_stride + token * token_stride +
                                head * head_stride);
  }

  template <class T>
  TILERY_IN_KERNELS T* at(int64_t token, int64_t head) const {
    return at<T>(0, token, head);
  }

  template <class T>
  TILERY_IN_KERNELS T* at(Place place, int64_t head) const {
    return at<T>(place.page, place.token, head);
  }

  std::byte* data = nullptr;
  int64_t outer_stride = 0;
  int64_t token_stride = 0;
  int64_t head_stride = 0;
};

}  // namespace tilery::ops::attention
