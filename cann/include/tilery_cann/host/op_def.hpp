// An operator's definition: its tensors, attributes and chips.
#pragma once

#include <list>
#include <map>
#include <optional>

#include "tilery_cann/host/graph.hpp"
#include "tilery_cann/host/registry.hpp"

// A setter that changes nothing here.
#define TILERY_CANN_IGNORED(Name)           \
  template <class... Arguments>             \
  auto& Name(const Arguments&... /*any*/) { \
    return *this;                           \
  }

namespace ops {

enum Option { IGNORE = 0, OPTIONAL = 1, REQUIRED = 2, DYNAMIC = 3, VIRTUAL = 4 };
enum class DependScope { ALL, TILING };
enum class FollowType { ALL, DTYPE, FORMAT, SHAPE };

class OpParamDef {
 public:
  OpParamDef& ParamType(Option option);
  OpParamDef& DataType(const std::vector<ge::DataType>& column);
  OpParamDef& DataTypeList(const std::vector<ge::DataType>& choices);
  OpParamDef& Format(const std::vector<ge::Format>& column);
  OpParamDef& FormatList(const std::vector<ge::Format>& choices);
  OpParamDef& UnknownShapeFormat(const std::vector<ge::Format>& /*column*/) { return *this; }
  OpParamDef& UnknownShapeFormatList(const std::vector<ge::Format>& /*choices*/) { return *this; }
  OpParamDef& ValueDepend(Option option, DependScope scope = DependScope::ALL);
  OpParamDef& Follow(const char* input, FollowType what = FollowType::ALL);
  OpParamDef& InitValue(uint64_t value);
  OpParamDef& OutputShapeDependOnCompute();
  TILERY_CANN_IGNORED(AutoContiguous)
  TILERY_CANN_IGNORED(IgnoreContiguous)
  TILERY_CANN_IGNORED(Scalar)
  TILERY_CANN_IGNORED(ScalarList)
  TILERY_CANN_IGNORED(To)
  TILERY_CANN_IGNORED(Version)
  TILERY_CANN_IGNORED(Comment)

  std::string name_;
  Option option_ = REQUIRED;
  std::vector<ge::DataType> dtypes_;
  std::vector<ge::Format> formats_;
  bool combines_freely_ = false;
  bool needs_values_ = false;
  bool has_computed_shape_ = false;
  std::string follows_;
  FollowType followed_ = FollowType::ALL;
  std::optional<uint64_t> initial_value_;
};

class OpAttrDef {
 public:
  OpAttrDef& AttrType(Option option);
  OpAttrDef& Int() { return declare("int"); }
  OpAttrDef& Float() { return declare("float"); }
  OpAttrDef& Bool() { return declare("bool"); }
  OpAttrDef& String() { return declare("string"); }
  OpAttrDef& ListInt() { return declare("list_int"); }
  OpAttrDef& ListFloat() { return declare("list_float"); }
  OpAttrDef& ListBool() { return declare("list_bool"); }
  OpAttrDef& ListListInt() { return declare("list_list_int"); }
  OpAttrDef& Int(int64_t value);
  OpAttrDef& Float(float value);
  OpAttrDef& Bool(bool value);
  OpAttrDef& String(const char* value);
  OpAttrDef& ListInt(const std::vector<int64_t>& value);
  OpAttrDef& ListFloat(const std::vector<float>& value);
  OpAttrDef& ListBool(const std::vector<bool>& value);
  OpAttrDef& ListListInt(const std::vector<std::vector<int64_t>>& value);
  TILERY_CANN_IGNORED(Version)
  TILERY_CANN_IGNORED(Comment)

  std::string name_;
  std::string kind_;
  Option option_ = REQUIRED;
  std::string default_json_ = "null";

 private:
  OpAttrDef& declare(const char* kind);
};

// Lists, so that references stay valid. A name that is given again is the same tensor.
class OpTensors {
 public:
  OpTensors();
  OpTensors(const OpTensors& other);
  OpTensors& operator=(const OpTensors& other);
  ~OpTensors();

  OpParamDef& Input(const char* name);
  OpParamDef& Output(const char* name);

  std::list<OpParamDef> inputs_;
  std::list<OpParamDef> outputs_;
  std::map<std::string, std::string> settings_;
};

class OpAICoreConfig : public OpTensors {
 public:
  OpAICoreConfig(const char* /*family*/ = nullptr) {}

  OpAICoreConfig& ExtendCfgInfo(const char* key, const char* value);
  TILERY_CANN_IGNORED(DynamicCompileStaticFlag)
  TILERY_CANN_IGNORED(DynamicShapeSupportFlag)
  TILERY_CANN_IGNORED(DynamicRankSupportFlag)
  TILERY_CANN_IGNORED(DynamicFormatFlag)
  TILERY_CANN_IGNORED(NeedCheckSupportFlag)
  TILERY_CANN_IGNORED(PrecisionReduceFlag)
};

class OpAICoreDef {
 public:
  OpAICoreDef& SetTiling(gert::OpImplRegisterV2::Function<gert::TilingContext> function);
  TILERY_CANN_IGNORED(SetCheckSupport)
  TILERY_CANN_IGNORED(SetOpSelectFormat)
  TILERY_CANN_IGNORED(GetCheckSupport)
  OpAICoreDef& AddConfig(const char* family);
  OpAICoreDef& AddConfig(const char* family, const OpAICoreConfig& config);

  std::string op_;
  std::map<std::string, OpAICoreConfig> configs_;
};

class OpDef : public OpTensors {
 public:
  explicit OpDef(const char* name);
  OpDef(const OpDef& other);
  ~OpDef();

  OpAttrDef& Attr(const char* name);
  OpAICoreDef& AICore() { return core_; }
  OpDef& SetInferShape(gert::OpImplRegisterV2::Function<gert::InferShapeContext> function);
  OpDef& SetInferDataType(gert::OpImplRegisterV2::Function<gert::InferDataTypeContext> function);
  TILERY_CANN_IGNORED(SetInferShapeRange)
  TILERY_CANN_IGNORED(Comment)

  std::list<OpAttrDef> attrs_;
  OpAICoreDef core_;
};

}  // namespace ops

namespace tilery::cann {

bool add_definition(const ops::OpDef& definition);

}  // namespace tilery::cann

#define OP_ADD(op, ...) \
  [[maybe_unused]] static const bool TILERY_CANN_UNIQUE = ::tilery::cann::add_definition(op(#op));
