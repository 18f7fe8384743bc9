// Namespace Ops::Base: small helpers, and the base class of tilings made in steps.
#pragma once

#include <cmath>
#include <memory>

#include "tilery_cann/divide.hpp"
#include "tilery_cann/host/contexts.hpp"

#define ASCENDC_EXTERN_C

namespace Ops::Base {

using namespace ge;

template <class T>
bool IsFloatEqual(T a, T b) {
  return std::fabs(a - b) <= std::numeric_limits<T>::epsilon();
}

const gert::Shape& EnsureNotScalar(const gert::Shape& shape);
std::string ToString(const gert::Shape& shape);
std::string ToString(ge::DataType dtype);
std::string ToString(ge::Format format);
bool IsUnknownRank(const gert::Shape& shape);
bool IsUnknownShape(const gert::Shape& shape);
void SetUnknownRank(gert::Shape& shape);
void SetUnknownShape(int64_t rank, gert::Shape& shape);

inline uint32_t GetUbBlockSize(const void* /*context*/) { return 32; }
inline uint32_t GetVRegSize(const void* /*context*/) { return 256; }
inline uint32_t GetCacheLineSize(const void* /*context*/) { return 256; }
inline uint32_t GetSectorCacheLineSize(const void* /*context*/) { return 128; }
inline uint32_t GetSimtMaxThreadNum(const void* /*context*/) { return 2048; }
uint32_t GetAivCoreNum(const void* context);
uint32_t GetAicCoreNum(const void* context);
uint32_t GetUbSize(const void* context);
uint32_t GetWorkspaceSize(const void* context);
bool IsRegbaseSocVersion(const void* context);

struct AiCoreParams {
  uint64_t ubSize = 0;
  uint64_t numBlocks = 0;
  uint64_t aicNum = 0;
  uint64_t l1Size = 0;
  uint64_t l0aSize = 0;
  uint64_t l0bSize = 0;
  uint64_t l0cSize = 0;
};

// Callers read this only when there is no platform, and here there always is one.
struct CompileInfoCommon {
  int32_t socVersion = 0;
};

class TilingBaseClass {
 public:
  explicit TilingBaseClass(gert::TilingContext* context);
  virtual ~TilingBaseClass();

  ge::graphStatus DoTiling();
  virtual void Reset(gert::TilingContext* context) { context_ = context; }

 protected:
  virtual ge::graphStatus GetShapeAttrsInfo() = 0;
  virtual ge::graphStatus GetPlatformInfo() = 0;
  virtual bool IsCapable() = 0;
  virtual ge::graphStatus DoOpTiling() = 0;
  virtual ge::graphStatus DoLibApiTiling() = 0;
  virtual ge::graphStatus GetWorkspaceSize() = 0;
  virtual ge::graphStatus PostTiling() = 0;
  virtual uint64_t GetTilingKey() const = 0;
  virtual void DumpTilingInfo() {}

  gert::TilingContext* context_;
  std::unique_ptr<platform_ascendc::PlatformAscendC> ascendcPlatform_;
  uint32_t blockDim_ = 0;
  uint64_t workspaceSize_ = 0;
  uint64_t tilingKey_ = 0;
  AiCoreParams aicoreParams_;
};

}  // namespace Ops::Base
