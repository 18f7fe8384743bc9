// The chained calls by which an operator is defined and registered.
#include "tilery_cann/host/op_def.hpp"

#include <algorithm>

#include "json.hpp"

using tilery::cann::Json;

namespace {

// Makes a chained call of an assignment.
template <class Object, class Member, class Value>
Object& with(Object* object, Member& member, const Value& value) {
  member = value;
  return *object;
}

template <class Named>
Named& find_or_add(std::list<Named>& all, const char* name) {
  const auto found = std::ranges::find(all, name, &Named::name_);
  if (found != all.end()) return *found;
  all.emplace_back().name_ = name;
  return all.back();
}

}  // namespace

namespace gert {

using Self = OpImplRegisterV2;

Self& Self::of(const char* op) {
  static std::map<std::string, Self> registry;
  return registry[op];
}

Self& Self::Tiling(Function<TilingContext> function, size_t max_bytes) {
  max_tiling_bytes_ = max_bytes;
  return with(this, tiling_, function);
}

Self& Self::InferShape(Function<InferShapeContext> function) {
  return with(this, infer_shape_, function);
}

Self& Self::InferDataType(Function<InferDataTypeContext> function) {
  return with(this, infer_dtype_, function);
}

Self& Self::InferOutDataTypeSameWithFirstInput() {
  return InferDataType([](InferDataTypeContext* context) {
    for (size_t i = 0; i < context->GetComputeNodeOutputNum(); ++i) {
      context->SetOutputDataType(i, context->GetInputDataType(0));
    }
    return ge::GRAPH_SUCCESS;
  });
}

Self& Self::InputsDataDependency(Indices inputs) {
  value_inputs_.insert(value_inputs_.end(), inputs);
  return *this;
}

Self& Self::OutputShapeDependOnCompute(Indices outputs) {
  return with(this, computed_outputs_, outputs);
}

}  // namespace gert

namespace ops {

OpParamDef& OpParamDef::ParamType(Option option) { return with(this, option_, option); }

OpParamDef& OpParamDef::DataType(const std::vector<ge::DataType>& column) {
  return with(this, dtypes_, column);
}

OpParamDef& OpParamDef::DataTypeList(const std::vector<ge::DataType>& choices) {
  combines_freely_ = true;
  return DataType(choices);
}

OpParamDef& OpParamDef::Format(const std::vector<ge::Format>& column) {
  return with(this, formats_, column);
}

OpParamDef& OpParamDef::FormatList(const std::vector<ge::Format>& choices) {
  return Format({choices.begin(), choices.begin() + (choices.empty() ? 0 : 1)});
}

OpParamDef& OpParamDef::ValueDepend(Option option, DependScope /*scope*/) {
  return with(this, needs_values_, option != IGNORE);
}

OpParamDef& OpParamDef::Follow(const char* input, FollowType what) {
  followed_ = what;
  return with(this, follows_, input);
}

OpParamDef& OpParamDef::InitValue(uint64_t value) { return with(this, initial_value_, value); }

OpParamDef& OpParamDef::OutputShapeDependOnCompute() {
  return with(this, has_computed_shape_, true);
}

OpAttrDef& OpAttrDef::AttrType(Option option) { return with(this, option_, option); }

OpAttrDef& OpAttrDef::declare(const char* kind) { return with(this, kind_, kind); }

OpAttrDef& OpAttrDef::Int(int64_t value) { return with(&Int(), default_json_, Json(value).text); }

OpAttrDef& OpAttrDef::Float(float value) { return with(&Float(), default_json_, Json(value).text); }

OpAttrDef& OpAttrDef::Bool(bool value) { return with(&Bool(), default_json_, Json(value).text); }

OpAttrDef& OpAttrDef::String(const char* value) {
  return with(&String(), default_json_, Json(value != nullptr ? value : "").text);
}

OpAttrDef& OpAttrDef::ListInt(const std::vector<int64_t>& value) {
  return with(&ListInt(), default_json_, Json(value).text);
}

OpAttrDef& OpAttrDef::ListFloat(const std::vector<float>& value) {
  return with(&ListFloat(), default_json_, Json(value).text);
}

OpAttrDef& OpAttrDef::ListBool(const std::vector<bool>& value) {
  return with(&ListBool(), default_json_, Json(value).text);
}

OpAttrDef& OpAttrDef::ListListInt(const std::vector<std::vector<int64_t>>& value) {
  return with(&ListListInt(), default_json_, Json(value).text);
}

// These are not inline, so that no author's build has to compile the containers' code.
OpTensors::OpTensors() = default;
OpTensors::OpTensors(const OpTensors& other) = default;
OpTensors& OpTensors::operator=(const OpTensors& other) = default;
OpTensors::~OpTensors() = default;
OpDef::OpDef(const OpDef& other) = default;
OpDef::~OpDef() = default;

OpParamDef& OpTensors::Input(const char* name) { return find_or_add(inputs_, name); }

OpParamDef& OpTensors::Output(const char* name) { return find_or_add(outputs_, name); }

OpAICoreConfig& OpAICoreConfig::ExtendCfgInfo(const char* key, const char* value) {
  return with(this, settings_[key], value);
}

OpAICoreDef& OpAICoreDef::SetTiling(gert::Self::Function<gert::TilingContext> function) {
  gert::Self::of(op_.c_str()).Tiling(function);
  return *this;
}

OpAICoreDef& OpAICoreDef::AddConfig(const char* family) { return AddConfig(family, {}); }

OpAICoreDef& OpAICoreDef::AddConfig(const char* family, const OpAICoreConfig& config) {
  return with(this, configs_[family], config);
}

OpDef::OpDef(const char* name) { core_.op_ = name; }

OpAttrDef& OpDef::Attr(const char* name) { return find_or_add(attrs_, name); }

OpDef& OpDef::SetInferShape(gert::Self::Function<gert::InferShapeContext> function) {
  gert::Self::of(core_.op_.c_str()).InferShape(function);
  return *this;
}

OpDef& OpDef::SetInferDataType(gert::Self::Function<gert::InferDataTypeContext> function) {
  gert::Self::of(core_.op_.c_str()).InferDataType(function);
  return *this;
}

}  // namespace ops
