// The first step: an operator's definition, as JSON.
#include <algorithm>

#include "host/registry.hpp"
#include "report.hpp"
#include "steps.hpp"
#include "tilery_cann/host/op_def.hpp"

namespace tilery::cann {
namespace {

std::map<std::string, ops::OpDef> definitions;

Json describe_tensors(const std::list<ops::OpParamDef>& tensors) {
  Json described = Json::array();
  for (const ops::OpParamDef& tensor : tensors) {
    const auto follows = [&](ops::FollowType what) {
      const bool does = tensor.followed_ == ops::FollowType::ALL || tensor.followed_ == what;
      return does ? tensor.follows_ : "";
    };
    described.append(Json::object({
        {"name", tensor.name_},
        {"is_optional", tensor.option_ != ops::REQUIRED && tensor.option_ != ops::DYNAMIC},
        {"is_list", tensor.option_ == ops::DYNAMIC},
        {"dtypes", std::vector<int>(tensor.dtypes_.begin(), tensor.dtypes_.end())},
        {"formats", std::vector<int>(tensor.formats_.begin(), tensor.formats_.end())},
        {"combines_freely", tensor.combines_freely_},
        {"needs_values", tensor.needs_values_},
        {"has_computed_shape", tensor.has_computed_shape_},
        {"dtype_follows", follows(ops::FollowType::DTYPE)},
        {"shape_follows", follows(ops::FollowType::SHAPE)},
        {"initial_value", tensor.initial_value_ ? Json(*tensor.initial_value_) : Json()},
    }));
  }
  return described;
}

Json describe_definition(const ops::OpDef& definition) {
  Json attrs = Json::array();
  for (const ops::OpAttrDef& attr : definition.attrs_) {
    attrs.append(Json::object({{"name", attr.name_},
                               {"kind", attr.kind_},
                               {"is_optional", attr.option_ != ops::REQUIRED},
                               {"default", Json::raw(attr.default_json_)}}));
  }
  Json configs = Json::array();
  for (auto [family, config] : definition.core_.configs_) {
    configs.append(Json::object({{"family", family},
                                 {"inputs", describe_tensors(config.inputs_)},
                                 {"outputs", describe_tensors(config.outputs_)},
                                 {"file", config.settings_["opFile.value"]},
                                 {"entry", config.settings_["opInterface.value"]}}));
  }
  return Json::object({{"inputs", describe_tensors(definition.inputs_)},
                       {"outputs", describe_tensors(definition.outputs_)},
                       {"attrs", attrs},
                       {"configs", configs}});
}

}  // namespace

bool add_definition(const ops::OpDef& definition) {
  return definitions.emplace(definition.core_.op_, definition).second;
}

void describe() {
  Json operators = Json::array();
  for (const auto& [op, definition] : definitions) {
    const auto& functions = gert::OpImplRegisterV2::of(op.c_str());
    operators.append(Json::object({{"name", op},
                                   {"definition", describe_definition(definition)},
                                   {"has_tiling", functions.tiling_ != nullptr},
                                   {"infers_shapes", functions.infer_shape_ != nullptr},
                                   {"value_inputs", functions.value_inputs_},
                                   {"computed_outputs", functions.computed_outputs_}}));
  }
  emit("result", Json::object({{"operators", operators},
                               {"tiling_classes", registered_tiling_classes()},
                               {"key_layouts", declared_keys()}}));
}

}  // namespace tilery::cann
