// Shapes, and single elements of tensors: for code that is not a kernel. Those use src/simd.
#pragma once

#include <optional>

#include "base/math.hpp"
#include "tilery/tensor.hpp"

namespace tilery {

struct Float16 {
  uint16_t bits;
};

struct BFloat16 {
  uint16_t bits;
};

std::optional<DType> dtype_named(std::string_view name);

// Saturates, so that an absurd shape fails a limit instead of wrapping.
int64_t element_count(std::span<const int64_t> shape);

// A shape less its last axis.
inline Dims leading_axes(const Dims& shape) {
  return Dims(std::span(shape.begin(), shape.size() - 1));
}

inline Dims with_rows(Dims shape, int64_t rows) {
  shape[0] = rows;
  return shape;
}

inline Dims with_last(Dims shape, int64_t length) {
  shape[shape.size() - 1] = length;
  return shape;
}

inline int64_t row_elements_of(const TensorView& rows) {
  return element_count({rows.shape.begin() + 1, rows.shape.end()});
}

// Where a row starts, in elements. Rows are counted in order over the first `axes` axes.
int64_t offset_of_row(const TensorView& tensor, int axes, int64_t row);

// The position of an element, counted in elements from `data`.
template <class Void, class... Indices>
int64_t offset_of(const BasicTensorView<Void>& tensor, Indices... indices) {
  int axis = 0;
  int64_t offset = 0;
  ((offset += static_cast<int64_t>(indices) * tensor.strides[axis++]), ...);
  return offset;
}

template <class Void>
auto* row_start(const BasicTensorView<Void>& tensor, int64_t row) {
  using Byte = std::conditional_t<std::is_const_v<Void>, const std::byte, std::byte>;
  return static_cast<Byte*>(tensor.data) + offset_of(tensor, row) * size_of(tensor.dtype);
}

template <class Void>
BasicTensorView<Void> row_of(const BasicTensorView<Void>& matrix, int64_t row) {
  return {row_start(matrix, row), matrix.dtype, {matrix.shape[1]}, {matrix.strides[1]}};
}

// An element of an int32 or int64 tensor.
template <class... Indices>
int64_t integer_at(const TensorView& tensor, Indices... indices) {
  const int64_t offset = offset_of(tensor, indices...);
  return tensor.dtype == DType::int32 ? static_cast<const int32_t*>(tensor.data)[offset]
                                      : static_cast<const int64_t*>(tensor.data)[offset];
}

double read_element(const TensorView& tensor, int64_t offset);

// Floats round to nearest, ties to even. A value for an integer tensor must fit it.
void write_element(const MutableTensorView& tensor, int64_t offset, double value);

template <class... Indices>
double element_at(const TensorView& tensor, Indices... indices) {
  return read_element(tensor, offset_of(tensor, indices...));
}

}  // namespace tilery
