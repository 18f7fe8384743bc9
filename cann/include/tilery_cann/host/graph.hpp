// The graph's view of an operator. Functions that take it must compile, but none is ever called,
// so nothing defines these.
#pragma once

#include "tilery_cann/host/types.hpp"

namespace ge {

// Not named Shape, since sources use the namespaces ge and gert together.
class GraphShape {
 public:
  size_t GetDimNum() const;
  int64_t GetDim(size_t axis) const;
  std::vector<int64_t> GetDims() const;
  int64_t GetShapeSize() const;
};

class TensorDesc {
 public:
  GraphShape GetShape() const;
  GraphShape GetOriginShape() const;
  DataType GetDataType() const;
  Format GetFormat() const;
  Format GetOriginFormat() const;
};

class Operator {
 public:
  TensorDesc GetInputDesc(uint32_t place) const;
  TensorDesc GetOutputDesc(uint32_t place) const;
  TensorDesc GetInputDescByName(const char* name) const;
  TensorDesc GetOutputDescByName(const char* name) const;
  TensorDesc GetDynamicInputDesc(const char* name, uint32_t member) const;
  size_t GetInputsSize() const;
  template <class T>
  graphStatus GetAttr(const char* name, T& value) const;
};

}  // namespace ge

#define FUNC_CHECK_SUPPORTED "check_supported"

namespace optiling {

// Registers such a function.
struct OpCheckFuncHelper {
  template <class... Arguments>
  explicit OpCheckFuncHelper(const Arguments&... /*any*/) {}
};

}  // namespace optiling
