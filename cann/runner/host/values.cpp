// Dtypes, formats and shapes.
#include <algorithm>

#include "report.hpp"
#include "tilery_cann/host/base.hpp"

namespace ge {
namespace {

struct Named {
  int value;
  const char* name;
  int size = 0;
};

#define TILERY_DTYPE_ROW(name, value, size) {value, "DT_" #name, size},
constexpr Named kDtypes[] = {TILERY_CANN_EACH_DTYPE(TILERY_DTYPE_ROW)};
#define TILERY_FORMAT_ROW(name, value) {value, #name},
constexpr Named kFormats[] = {TILERY_CANN_EACH_FORMAT(TILERY_FORMAT_ROW)};

Named find_in(const auto& table, int value) {
  const auto found = std::ranges::find(table, value, &Named::value);
  return found != std::end(table) ? *found : Named{value, "UNDEFINED", -1};
}

}  // namespace

int GetSizeByDataType(DataType type) { return find_in(kDtypes, type).size; }

int64_t GetSizeInBytes(int64_t count, DataType type) {
  const int size = GetSizeByDataType(type);
  if (size < 0 || count < 0) return -1;
  if (size < kDataTypeSizeBitOffset) return count * size;
  return (count * (size - kDataTypeSizeBitOffset) + 7) / 8;
}

const char* GetFormatName(Format format) { return find_in(kFormats, format).name; }

std::string TypeUtils::DataTypeToSerialString(DataType type) { return find_in(kDtypes, type).name; }

std::string TypeUtils::FormatToSerialString(Format format) {
  return find_in(kFormats, format).name;
}

AscendString TypeUtils::DataTypeToAscendString(DataType type) {
  return find_in(kDtypes, type).name;
}

AscendString TypeUtils::FormatToAscendString(Format format) {
  return find_in(kFormats, format).name;
}

bool TypeUtils::GetDataTypeLength(DataType type, uint32_t& bytes) {
  const int size = GetSizeByDataType(type);
  if (size > 0) bytes = size;
  return size > 0;
}

}  // namespace ge

errno_t memset_s(void* dst, size_t room, int byte, size_t count) {
  if (dst == nullptr || count > room) return ERANGE;
  std::memset(dst, byte, count);
  return EOK;
}

errno_t memcpy_s(void* dst, size_t room, const void* src, size_t count) {
  if (dst == nullptr || src == nullptr || count > room) return ERANGE;
  std::memmove(dst, src, count);
  return EOK;
}

namespace gert {

Shape::Shape(const std::initializer_list<int64_t>& dims) {
  for (const int64_t length : dims) AppendDim(length);
}

bool Shape::operator==(const Shape& other) const {
  return rank_ == other.rank_ && std::equal(dims_, dims_ + rank_, other.dims_);
}

int64_t Shape::GetDim(size_t i) const {
  using namespace tilery::cann;
  if (i >= kMaxDimNum) return kInvalidDimValue;
  if (i >= rank_) {
    note(Kind::advice, here(), "GetDim(", i, ") of a shape of rank ", rank_, " gives stale data");
  }
  return dims_[i];
}

int64_t Shape::GetShapeSize() const {
  int64_t size = 1;
  for (size_t i = 0; i < rank_; ++i) {
    if (__builtin_mul_overflow(size, dims_[i], &size)) return kInvalidDimValue;
  }
  return size;
}

void Shape::SetDim(size_t i, int64_t length) {
  if (i >= kMaxDimNum) return;
  dims_[i] = length;
  rank_ = std::max(rank_, i);  // Not i + 1: the vendor's does the same.
}

Shape& Shape::AppendDim(int64_t length) {
  if (rank_ < kMaxDimNum) dims_[rank_++] = length;
  return *this;
}

}  // namespace gert

namespace Ops::Base {

const gert::Shape& EnsureNotScalar(const gert::Shape& shape) {
  static const gert::Shape one = {1};
  return shape.IsScalar() ? one : shape;  // NOLINT(bugprone-return-const-ref-from-parameter)
}

std::string ToString(const gert::Shape& shape) {
  std::string text = "[";
  for (size_t i = 0; i < shape.GetDimNum(); ++i) {
    text.append(i > 0 ? ", " : "").append(std::to_string(shape[i]));
  }
  return text + "]";
}

std::string ToString(DataType dtype) { return TypeUtils::DataTypeToSerialString(dtype); }

std::string ToString(Format format) { return TypeUtils::FormatToSerialString(format); }

bool IsUnknownRank(const gert::Shape& shape) { return shape == gert::Shape{UNKNOWN_DIM_NUM}; }

bool IsUnknownShape(const gert::Shape& shape) {
  return std::count(&shape[0], &shape[0] + shape.GetDimNum(), UNKNOWN_DIM) > 0;
}

void SetUnknownRank(gert::Shape& shape) { shape = {UNKNOWN_DIM_NUM}; }

void SetUnknownShape(int64_t rank, gert::Shape& shape) {
  shape.SetScalar();
  for (int64_t i = 0; i < rank; ++i) shape.AppendDim(UNKNOWN_DIM);
}

}  // namespace Ops::Base
