// Elements of any dtype, in device memory.
#pragma once

#include "gpu/chunks.hpp"
#include "gpu/device.cuh"

namespace tilery::gpu {

inline constexpr float kNaN = std::numeric_limits<float>::quiet_NaN();

TILERY_DEVICE bool is_finite(float value) { return fabsf(value) < INFINITY; }

// All bits set, which is NaN in every float dtype.
template <class Unit>
TILERY_DEVICE Unit spoilt() {
  if constexpr (std::is_same_v<Unit, Chunk>) {
    return {{~0U, ~0U, ~0U, ~0U}};
  } else {
    return static_cast<Unit>(~0U);
  }
}

TILERY_DEVICE float widen(float value) { return value; }
TILERY_DEVICE float widen(BFloat16 value) { return __uint_as_float(uint32_t{value.bits} << 16); }

template <class T>
TILERY_DEVICE T narrow(float value) {
  if constexpr (std::is_same_v<T, float>) {
    return value;
  } else {
    return {static_cast<uint16_t>(pack<T>(value, 0))};
  }
}

template <class Visit>
void with_float_type(DType dtype, const Visit& visit) {
  if (dtype == DType::float32) return visit(float{});
  if (dtype == DType::float16) return visit(Float16{});
  visit(BFloat16{});
}

// Visits the widest type in which memory can be moved, given addresses, strides and lengths.
template <class Visit>
void with_unit(std::initializer_list<int64_t> multiples, const Visit& visit) {
  int64_t bits = 0;
  for (const int64_t multiple : multiples) bits |= multiple;
  if (bits % 16 == 0) return visit(Chunk{});
  if (bits % 4 == 0) return visit(uint32_t{});
  visit(uint8_t{});
}

// These two are for values that are read or written once, where a branch costs nothing.
TILERY_DEVICE float load_float(DType dtype, const void* data, int64_t i) {
  switch (dtype) {
    case DType::float32: return static_cast<const float*>(data)[i];
    case DType::float16: return widen(static_cast<const Float16*>(data)[i]);
    case DType::bfloat16: return widen(static_cast<const BFloat16*>(data)[i]);
    default: return static_cast<const int8_t*>(data)[i];
  }
}

TILERY_DEVICE void store_float(DType dtype, void* data, int64_t i, float value) {
  if (dtype == DType::float32) {
    static_cast<float*>(data)[i] = value;
  } else if (dtype == DType::float16) {
    static_cast<Float16*>(data)[i] = narrow<Float16>(value);
  } else {
    static_cast<BFloat16*>(data)[i] = narrow<BFloat16>(value);
  }
}

// A vector or a matrix, which may be absent.
struct Matrix {
  Matrix() = default;
  Matrix(const std::optional<TensorView>& tensor) {
    if (!tensor) return;
    data = tensor->data;
    dtype = tensor->dtype;
    if (tensor->rank() > 0 && tensor->shape[0] != 1) row_stride = tensor->strides[0];
    if (tensor->rank() > 1) column_stride = tensor->strides[1];
  }

  constexpr explicit operator bool() const { return data != nullptr; }

  TILERY_DEVICE int64_t integer(int64_t row, int64_t column = 0) const {
    const int64_t i = row * row_stride + column * column_stride;
    return dtype == DType::int32 ? static_cast<const int32_t*>(data)[i]
                                 : static_cast<const int64_t*>(data)[i];
  }

  TILERY_DEVICE float number(int64_t row, int64_t column = 0) const {
    return load_float(dtype, data, row * row_stride + column * column_stride);
  }

  const void* data = nullptr;
  int64_t row_stride = 0;
  int64_t column_stride = 0;
  DType dtype = DType::int32;
};

// offset_of_row(), for a kernel.
class RowFinder {
 public:
  RowFinder() = default;
  RowFinder(const TensorView& tensor, int axes) : axes_(axes) {
    std::copy_n(tensor.shape.begin(), axes, shape_);
    std::copy_n(tensor.strides.begin(), axes, strides_);
  }

  TILERY_DEVICE int64_t operator()(int64_t row) const {
    int64_t offset = 0;
    for (int axis = axes_ - 1; axis > 0; --axis) {
      offset += row % shape_[axis] * strides_[axis];
      row /= shape_[axis];
    }
    return offset + row * strides_[0];
  }

 private:
  int64_t shape_[Dims::kMaxRank]{};
  int64_t strides_[Dims::kMaxRank]{};
  int axes_ = 0;
};

}  // namespace tilery::gpu
