#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <initializer_list>
#include <span>
#include <string_view>
#include <type_traits>

#include "tilery/error.hpp"

namespace tilery {

enum class DType : uint8_t {
  boolean,
  int8,
  int16,
  int32,
  int64,
  uint8,
  uint16,
  uint32,
  uint64,
  float16,
  bfloat16,
  float32,
  float64,
};

TILERY_API int64_t size_of(DType dtype);
TILERY_API std::string_view name_of(DType dtype);  // NumPy's name: "bool", "float32", ...

// A shape or a list of strides, held inline so that making a view allocates nothing.
class TILERY_API Dims {
 public:
  static constexpr int kMaxRank = 8;

  Dims() = default;
  Dims(std::initializer_list<int64_t> values) : Dims(std::span(values.begin(), values.size())) {}
  explicit Dims(std::span<const int64_t> values);

  int size() const { return size_; }
  int64_t operator[](int axis) const { return values_[axis]; }
  int64_t& operator[](int axis) { return values_[axis]; }
  int64_t back() const { return values_[size_ - 1]; }
  const int64_t* begin() const { return values_.data(); }
  const int64_t* end() const { return values_.data() + size_; }
  bool operator==(const Dims& other) const {
    return std::equal(begin(), end(), other.begin(), other.end());
  }

 private:
  std::array<int64_t, kMaxRank> values_{};
  int size_ = 0;
};

// The strides of a dense row-major tensor, in elements.
TILERY_API Dims dense_strides(const Dims& shape);

inline constexpr int kOnHost = -1;

// Someone else's memory, seen as a tensor. Strides count elements.
template <class Void>
struct BasicTensorView {
  BasicTensorView() = default;
  BasicTensorView(Void* first, DType type, const Dims& dims)
      : BasicTensorView(first, type, dims, dense_strides(dims)) {}
  BasicTensorView(Void* first, DType type, const Dims& dims, const Dims& steps)
      : data(first), dtype(type), shape(dims), strides(steps) {}
  template <class Other>
    requires std::is_convertible_v<Other*, Void*>
  BasicTensorView(const BasicTensorView<Other>& other)
      : data(other.data),
        dtype(other.dtype),
        shape(other.shape),
        strides(other.strides),
        device(other.device) {}

  // The same view, of memory that is on this GPU.
  BasicTensorView on_gpu(int index) const {
    BasicTensorView view = *this;
    view.device = index;
    return view;
  }

  int rank() const { return shape.size(); }

  Void* data = nullptr;
  DType dtype = DType::float32;
  Dims shape;
  Dims strides;
  int device = kOnHost;  // Or a GPU's index.
};

using TensorView = BasicTensorView<const void>;
using MutableTensorView = BasicTensorView<void>;

}  // namespace tilery
