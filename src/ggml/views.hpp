// ggml's tensors of floats, as tilery's views.
#pragma once

#include "ggml/abi.hpp"
#include "tilery/tensor.hpp"

namespace tilery::ggml {

inline bool has_float_rows(const Tensor& tensor) {
  return tensor.type == kF32 && tensor.byte_strides[0] == sizeof(float);
}

// With these of its axes, in this order.
inline MutableTensorView view_of(const Tensor& tensor, const Dims& axes) {
  const DType dtype = tensor.type == kF16    ? DType::float16
                      : tensor.type == kBF16 ? DType::bfloat16
                                             : DType::float32;
  MutableTensorView view(tensor.data, dtype, axes, axes);
  for (int i = 0; i < axes.size(); ++i) {
    view.shape[i] = tensor.shape[axes[i]];
    view.strides[i] = tensor.byte_strides[axes[i]] / (dtype == DType::float32 ? 4 : 2);
  }
  return view;
}

}  // namespace tilery::ggml
