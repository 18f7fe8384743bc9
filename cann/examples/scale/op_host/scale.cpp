// y = factor * x: the definition, the inference and the tiling function.
#include "../op_kernel/scale_tiling.h"
#include "register/op_def_registry.h"
#include "tiling/platform/platform_ascendc.h"
#include "util/math_util.h"

namespace {

ge::graphStatus infer_shape(gert::InferShapeContext* context) {
  *context->GetOutputShape(0) = *context->GetInputShape(0);
  return ge::GRAPH_SUCCESS;
}

ge::graphStatus tile(gert::TilingContext* context) {
  using Ops::Base::CeilAlign;
  using Ops::Base::CeilDiv;
  constexpr int64_t kTileElements = 8192;
  constexpr int64_t kLeastPerBlock = 256;

  const int64_t cores =
      platform_ascendc::PlatformAscendC(context->GetPlatformInfo()).GetCoreNumAiv();
  auto* tiling = context->GetTilingData<ScaleTilingData>();
  tiling->elements = context->GetInputShape(0)->GetStorageShape().GetShapeSize();
  OP_CHECK_IF(tiling->elements == 0, OP_LOGE(context, "x is empty"), return ge::GRAPH_FAILED);
  tiling->per_block = CeilAlign(CeilDiv(tiling->elements, cores), kLeastPerBlock);
  tiling->per_tile = std::min(tiling->per_block, kTileElements);
  tiling->factor = *context->GetAttrs()->GetFloat(0);
  return context->SetBlockDim(CeilDiv(tiling->elements, tiling->per_block));
}

class Scale : public ops::OpDef {
 public:
  explicit Scale(const char* name) : OpDef(name) {
    Input("x").DataType({ge::DT_FLOAT, ge::DT_FLOAT16}).Format({ge::FORMAT_ND, ge::FORMAT_ND});
    Output("y").Follow("x");
    Attr("factor").AttrType(ops::OPTIONAL).Float(2);
    SetInferShape(infer_shape);
    AICore().SetTiling(tile).AddConfig("ascend910b").AddConfig("ascend950");
  }
};

OP_ADD(Scale);

}  // namespace
