// The steps that call the author's host functions.
#include <cxxabi.h>

#include <algorithm>

#include "host/call.hpp"
#include "host/registry.hpp"
#include "report.hpp"
#include "steps.hpp"
#include "tilery_cann/host/registry.hpp"

namespace tilery::cann {
namespace {

// A function that was not registered succeeds.
template <class Context>
bool succeeds(const char* stage, ge::graphStatus (*function)(Context*), Context& context) {
  emit("stage", stage);
  const bool ok = function == nullptr || function(&context) == ge::GRAPH_SUCCESS;
  if (!ok) emit("refused", stage);
  return ok;
}

Json name_of(const std::type_info* type) {
  if (type == nullptr) return {};
  return abi::__cxa_demangle(type->name(), nullptr, nullptr, nullptr);
}

}  // namespace

void infer(const Job& job) {
  load_call(job);
  const auto& functions = gert::OpImplRegisterV2::of(job.text("op").c_str());
  gert::InferDataTypeContext dtypes;
  gert::InferShapeContext shapes;
  if (!succeeds("dtype inference", functions.infer_dtype_, dtypes) ||
      !succeeds("shape inference", functions.infer_shape_, shapes)) {
    return;
  }
  Json outputs = Json::array();
  for (size_t i = 0; i < shapes.GetComputeNodeOutputNum(); ++i) {
    const gert::Shape& shape = *shapes.GetOutputShape(i);
    const size_t rank = std::min(shape.GetDimNum(), gert::Shape::kMaxDimNum);
    outputs.append(Json::object({{"dtype", static_cast<int>(dtypes.GetOutputDataType(i))},
                                 {"shape", std::vector(&shape[0], &shape[0] + rank)}}));
  }
  emit("result", outputs);
}

void tile(const Job& job) {
  // The vendor's build sizes the buffer from the kernel's struct, so the default is no bound.
  constexpr size_t kCapacity = size_t{1} << 18;

  load_call(job);
  const auto& functions = gert::OpImplRegisterV2::of(job.text("op").c_str());
  if (functions.make_info_ != nullptr) set_compile_info(functions.make_info_());
  std::vector<char> bytes(std::max(kCapacity, functions.max_tiling_bytes_),
                          static_cast<char>(job.number("fill")));
  gert::TilingParseContext parse;
  gert::TilingContext context;
  context.data_ = {bytes.data(), bytes.size(), 0};

  if (!succeeds("parse function", functions.parse_, parse) ||
      !succeeds("tiling function", functions.tiling_, context)) {
    return;
  }

  const size_t size = std::min(context.data_.GetDataSize(), bytes.size());
  write_file(job.text("tiling"), bytes.data(), size);
  const bool has_workspace = context.GetWorkspaceNum() > 0;
  emit("result",
       Json::object({{"block_dim", context.GetBlockDim()},
                     {"block_dim_line", context.block_dim_line_},
                     {"tiling_key", context.GetTilingKey()},
                     {"key_line", context.key_line_},
                     {"workspace_bytes", has_workspace ? *context.GetWorkspaceSizes(1) : 0},
                     {"struct", name_of(context.data_type_)},
                     {"layout", saved_tiling_class()}}));
}

}  // namespace tilery::cann
