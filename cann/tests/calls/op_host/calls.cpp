// Makes the vector call that an attribute names, on the two tensors of a list. It has the parts of
// the interface that the other operators here lack: a key of template arguments, an optional input
// whose values the host reads, inference in op_graph/, and an output whose shape the kernel gives.
#include "../op_kernel/calls_key.h"
#include "infershape_broadcast_util.h"
#include "register/op_def_registry.h"

namespace {

ge::graphStatus tile_calls(gert::TilingContext* context) {
  auto* tiling = context->GetTilingData<CallsTilingData>();
  *tiling = {};
  std::string_view(context->GetAttrs()->GetStr(0)).copy(tiling->call, sizeof tiling->call - 1);
  const gert::Tensor* factor = context->GetOptionalInputTensor(1);
  if (factor != nullptr) tiling->factor.values[1] = *factor->GetData<int32_t>();
  const int64_t elements = context->GetDynamicInputShape(0, 1)->GetStorageShape().GetShapeSize();
  ASCENDC_TPL_SEL_PARAM(context, context->GetInputDesc(0)->GetDataType(), factor != nullptr,
                        elements);
  return context->SetBlockDim(1);
}

class Calls : public ops::OpDef {
 public:
  explicit Calls(const char* name) : OpDef(name) {
    Input("pair").ParamType(ops::DYNAMIC).DataTypeList({ge::DT_FLOAT, ge::DT_FLOAT16});
    Input("factor")
        .ParamType(ops::OPTIONAL)
        .DataTypeList({ge::DT_INT32})
        .ValueDepend(ops::OPTIONAL);
    Output("y")
        .Follow("pair", ops::FollowType::SHAPE)
        .DataTypeList({ge::DT_FLOAT, ge::DT_FLOAT16})
        .OutputShapeDependOnCompute();
    Attr("call").String();
  }
};

OP_ADD(Calls);
IMPL_OP(Calls).InferShape(Ops::Base::InferShape4Broadcast).Tiling(tile_calls);

}  // namespace
