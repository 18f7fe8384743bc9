// What joins CANN's contexts to tilery's rules, for every operator here.
#pragma once

#include <optional>

#include "log/log.h"
#include "register/op_def_registry.h"
#include "tilery/ascend.hpp"
#include "tiling/platform/platform_ascendc.h"

namespace tilery::cann_ops {

struct CompileInfo {
  Target target;
};

// The parse step: asks the platform once, for all later calls of the tiling function.
inline ge::graphStatus parse(gert::TilingParseContext* context) {
  using platform_ascendc::CoreMemType;
  constexpr int64_t kMatmulWorkspaceBytes = 2 << 20;
  const platform_ascendc::PlatformAscendC platform(context->GetPlatformInfo());
  const auto memory = [&](const char* name, CoreMemType type) {
    uint64_t bytes = 0;
    platform.GetCoreMemSize(type, bytes);
    return Memory{name, static_cast<int64_t>(bytes)};
  };
  Target& target = context->GetCompiledInfo<CompileInfo>()->target;
  context->GetPlatformInfo()->GetPlatformRes("version", "SoC_version", target.name);
  target.kind = TargetKind::ascend;
  target.cores = platform.GetCoreNumAic();
  target.vector_cores = platform.GetCoreNumAiv();
  target.memories = {memory("ub", CoreMemType::UB), memory("l1", CoreMemType::L1),
                     memory("l0a", CoreMemType::L0_A), memory("l0b", CoreMemType::L0_B),
                     memory("l0c", CoreMemType::L0_C)};
  target.system_workspace_bytes = kMatmulWorkspaceBytes;
  return ge::GRAPH_SUCCESS;
}

inline const Target& target_of(const gert::TilingContext* context) {
  return context->GetCompileInfo<CompileInfo>()->target;
}

inline std::string name_of(ge::DataType dtype) {
  switch (dtype) {
    case ge::DT_FLOAT: return "float32";
    case ge::DT_FLOAT16: return "float16";
    case ge::DT_BF16: return "bfloat16";
    case ge::DT_UINT1: return "uint1";
    case ge::DT_INT2: return "int2";
    case ge::DT_INT4: return "int4";
    case ge::DT_INT8: return "int8";
    case ge::DT_INT32: return "int32";
    case ge::DT_INT64: return "int64";
    case ge::DT_UINT64: return "uint64";
    default: return ge::TypeUtils::DataTypeToSerialString(dtype);
  }
}

inline std::vector<int64_t> lengths_of(const gert::Shape& shape) {
  return {&shape[0], &shape[0] + shape.GetDimNum()};
}

inline std::vector<int64_t> lengths_of(const gert::StorageShape& shape) {
  return lengths_of(shape.GetOriginShape());
}

// By its place in the definition. The context is for inference, or for tiling.
template <class Context>
std::optional<ascend::TensorDesc> optional_input(const Context* context, size_t place) {
  const auto* shape = context->GetOptionalInputShape(place);
  if (shape == nullptr) return std::nullopt;
  return ascend::TensorDesc{name_of(context->GetOptionalInputDesc(place)->GetDataType()),
                            lengths_of(*shape)};
}

template <class Context>
ascend::TensorDesc input(const Context* context, size_t place) {
  const std::optional<ascend::TensorDesc> tensor = optional_input(context, place);
  if (!tensor) throw Error("a required input is absent");
  return *tensor;
}

// No exception may reach the runtime, so a refusal becomes a logged failure.
template <class Context, class Step>
ge::graphStatus guarded(const Context* context, Step step) try {
  step();
  return ge::GRAPH_SUCCESS;
} catch (const std::exception& error) {
  OP_LOGE(context, "%s", error.what());
  return ge::GRAPH_FAILED;
}

// A Rule has kOp, its name in tilery::ascend; problem_of(context); and the struct TilingData.
template <class Rule>
ge::graphStatus infer_shapes(gert::InferShapeContext* context) {
  return guarded(context, [&] {
    size_t place = 0;
    for (const ascend::TensorDesc& output : ascend::outputs(Rule::kOp, Rule::problem_of(context))) {
      gert::Shape& shape = *context->GetOutputShape(place++);
      shape.SetScalar();
      for (const int64_t length : output.shape) shape.AppendDim(length);
    }
  });
}

inline ge::graphStatus infer_like_first_input(gert::InferDataTypeContext* context) {
  return context->SetOutputDataType(0, context->GetInputDataType(0));
}

inline ge::graphStatus infer_int32(gert::InferDataTypeContext* context) {
  for (size_t i = 0; i < context->GetComputeNodeOutputNum(); ++i) {
    context->SetOutputDataType(i, ge::DT_INT32);
  }
  return ge::GRAPH_SUCCESS;
}

template <class Struct>
Struct& tiling_data(gert::TilingContext* context) {
  auto* data = context->GetTilingData<Struct>();
  if (data == nullptr) throw Error("the tiling data does not fit its buffer");
  return *data;
}

template <class Rule>
ge::graphStatus tile(gert::TilingContext* context) {
  return guarded(context, [&] {
    const ascend::Record record =
        ascend::tiling(Rule::kOp, Rule::problem_of(context), target_of(context));
    const std::span<const std::byte> bytes = record.to_bytes();
    auto& data = tiling_data<typename Rule::TilingData>(context);
    if (bytes.size() != sizeof data)
      throw Error("the record is not the size of the kernel's struct");
    std::memcpy(static_cast<void*>(&data), bytes.data(), sizeof data);
    context->SetBlockDim(record.block_dim);
    context->SetTilingKey(record.tiling_key);
    context->GetWorkspaceSizes(1)[0] = record.workspace_bytes;
  });
}

}  // namespace tilery::cann_ops
