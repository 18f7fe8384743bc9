// Namespace ge: statuses, dtypes and formats.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "tilery_cann/dtypes.hpp"

namespace ge {

using graphStatus = uint32_t;
using Status = uint32_t;
using char_t = char;
using float32_t = float;
using float64_t = double;

constexpr graphStatus GRAPH_SUCCESS = 0;
constexpr graphStatus GRAPH_FAILED = 0xFFFFFFFF;
constexpr graphStatus GRAPH_PARAM_INVALID = 50331649;
constexpr graphStatus GRAPH_NULL_PTR = 1343225857;
constexpr Status SUCCESS = 0;
constexpr Status FAILED = 0xFFFFFFFF;
constexpr int64_t UNKNOWN_DIM = -1;
constexpr int64_t UNKNOWN_DIM_NUM = -2;
constexpr int32_t kDataTypeSizeBitOffset = 1000;

#define TILERY_CANN_DTYPE(name, value, size) DT_##name = (value),
enum DataType { TILERY_CANN_EACH_DTYPE(TILERY_CANN_DTYPE) };

#define TILERY_CANN_FORMAT(name, value) FORMAT_##name = (value),
enum Format { TILERY_CANN_EACH_FORMAT(TILERY_CANN_FORMAT) };

int GetSizeByDataType(DataType type);
int64_t GetSizeInBytes(int64_t count, DataType type);
const char* GetFormatName(Format format);
inline int32_t GetPrimaryFormat(int32_t format) { return format & 0xFF; }

class AscendString {
 public:
  AscendString(const char* text = "") : text_(text) {}
  const char* GetString() const { return text_.c_str(); }

 private:
  std::string text_;
};

struct TypeUtils {
  static std::string DataTypeToSerialString(DataType type);
  static std::string FormatToSerialString(Format format);
  static AscendString DataTypeToAscendString(DataType type);
  static AscendString FormatToAscendString(Format format);
  static bool GetDataTypeLength(DataType type, uint32_t& bytes);
};

}  // namespace ge

using errno_t = int;
#define EOK 0
errno_t memset_s(void* dst, size_t room, int byte, size_t count);
errno_t memcpy_s(void* dst, size_t room, const void* src, size_t count);
