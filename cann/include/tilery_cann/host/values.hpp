// Namespace gert: shapes, tensors, attributes and the tiling's bytes.
#pragma once

#include <cstring>
#include <initializer_list>
#include <type_traits>

#include "tilery_cann/host/types.hpp"

namespace gert {

struct Shape {
  static constexpr size_t kMaxDimNum = 25;
  static constexpr int64_t kInvalidDimValue = INT64_MIN;

  Shape() = default;
  Shape(const std::initializer_list<int64_t>& dims);

  bool operator==(const Shape& other) const;
  bool operator!=(const Shape& other) const { return !(*this == other); }
  const int64_t& operator[](size_t i) const { return dims_[i]; }
  int64_t& operator[](size_t i) { return dims_[i]; }
  size_t GetDimNum() const { return rank_; }
  int64_t GetDim(size_t i) const;
  int64_t GetShapeSize() const;
  bool IsScalar() const { return rank_ == 0; }
  void SetScalar() { rank_ = 0; }
  void SetDimNum(size_t rank) { rank_ = rank; }
  void SetDim(size_t i, int64_t length);
  Shape& AppendDim(int64_t length);

 private:
  size_t rank_ = 0;
  int64_t dims_[kMaxDimNum] = {};
};

// Of a tensor that is a view. None is here.
struct Stride : Shape {
  int64_t GetStride(size_t axis) const { return (*this)[axis]; }
};

struct StorageShape {
  StorageShape() = default;
  StorageShape(const std::initializer_list<int64_t>& origin,
               const std::initializer_list<int64_t>& storage)
      : origin_(origin), storage_(storage) {}

  const Shape& GetShape() const { return origin_; }
  const Shape& GetOriginShape() const { return origin_; }
  const Shape& GetStorageShape() const { return storage_; }
  Shape& MutableShape() { return origin_; }
  Shape& MutableOriginShape() { return origin_; }
  Shape& MutableStorageShape() { return storage_; }
  bool operator==(const StorageShape& other) const {
    return origin_ == other.origin_ && storage_ == other.storage_;
  }
  bool operator!=(const StorageShape& other) const { return !(*this == other); }

 private:
  Shape origin_;
  Shape storage_;
};

struct StorageFormat {
  ge::Format GetOriginFormat() const { return format_; }
  ge::Format GetStorageFormat() const { return format_; }

  ge::Format format_ = ge::FORMAT_ND;
};

class CompileTimeTensorDesc {
 public:
  ge::DataType GetDataType() const { return dtype_; }
  ge::Format GetOriginFormat() const { return format_.format_; }
  ge::Format GetStorageFormat() const { return format_.format_; }
  const StorageFormat& GetFormat() const { return format_; }

  ge::DataType dtype_ = ge::DT_UNDEFINED;
  StorageFormat format_;
};

class Tensor : public CompileTimeTensorDesc {
 public:
  const StorageShape& GetShape() const { return shape_; }
  const Shape& GetOriginShape() const { return shape_.GetOriginShape(); }
  const Shape& GetStorageShape() const { return shape_.GetStorageShape(); }
  int64_t GetShapeSize() const { return GetStorageShape().GetShapeSize(); }
  size_t GetSize() const { return ge::GetSizeInBytes(GetShapeSize(), dtype_); }
  const void* GetAddr() const { return data_; }
  template <class T>
  const T* GetData() const {
    return static_cast<const T*>(data_);
  }

  StorageShape shape_;
  const void* data_ = nullptr;
};

template <class T>
class Range {
 public:
  Range() = default;
  explicit Range(T* both) : min_(both), max_(both) {}
  Range(T* min, T* max) : min_(min), max_(max) {}

  T* GetMin() { return min_; }
  T* GetMax() { return max_; }
  const T* GetMin() const { return min_; }
  const T* GetMax() const { return max_; }
  void SetMin(T* min) { min_ = min; }
  void SetMax(T* max) { max_ = max; }
  bool operator==(const Range& other) const { return min_ == other.min_ && max_ == other.max_; }

 private:
  T* min_ = nullptr;
  T* max_ = nullptr;
};

using TensorRange = Range<Tensor>;

class ContinuousVector {
 public:
  size_t GetSize() const { return size_; }
  size_t GetCapacity() const { return size_; }
  const void* GetData() const { return data_; }

  size_t size_ = 0;
  const void* data_ = nullptr;
};

template <class T>
class TypedContinuousVector : public ContinuousVector {
 public:
  const T* GetData() const { return static_cast<const T*>(data_); }
};

class ContinuousVectorVector : public ContinuousVector {
 public:
  const ContinuousVector* Get(size_t i) const {
    return i < size_ ? static_cast<const ContinuousVector*>(data_) + i : nullptr;
  }
};

class RuntimeAttrs {
 public:
  size_t GetAttrNum() const;
  template <class T>
  const T* GetAttrPointer(size_t i) const {
    if constexpr (std::is_arithmetic_v<T>) note_read(i, sizeof(T), std::is_floating_point_v<T>);
    return static_cast<const T*>(address_of(i));
  }
  const int64_t* GetInt(size_t i) const { return GetAttrPointer<int64_t>(i); }
  const float* GetFloat(size_t i) const { return GetAttrPointer<float>(i); }
  const bool* GetBool(size_t i) const { return GetAttrPointer<bool>(i); }
  const char* GetStr(size_t i) const { return GetAttrPointer<char>(i); }
  const auto* GetListInt(size_t i) const {
    return GetAttrPointer<TypedContinuousVector<int64_t>>(i);
  }
  const auto* GetListFloat(size_t i) const {
    return GetAttrPointer<TypedContinuousVector<float>>(i);
  }
  const auto* GetListListInt(size_t i) const { return GetAttrPointer<ContinuousVectorVector>(i); }

 private:
  static const void* address_of(size_t i);
  // The cast is unchecked, as the vendor's is. This gives advice where it changes the value.
  static void note_read(size_t i, size_t bytes, bool as_float);
};

class TilingData {
 public:
  void* GetData() { return data_; }
  const void* GetData() const { return data_; }
  size_t GetCapacity() const { return capacity_; }
  size_t GetDataSize() const { return size_; }
  void SetDataSize(size_t size) { size_ = size; }
  template <class T>
  ge::graphStatus Append(const T& value) {
    return Append(&value, 1);
  }
  template <class T>
  ge::graphStatus Append(const T* values, size_t count) {
    if (size_ > capacity_ || count > (capacity_ - size_) / sizeof(T)) return ge::GRAPH_FAILED;
    std::memcpy(data_ + size_, values, count * sizeof(T));
    size_ += count * sizeof(T);
    return ge::GRAPH_SUCCESS;
  }

  char* data_ = nullptr;
  size_t capacity_ = 0;
  size_t size_ = 0;
};

}  // namespace gert
