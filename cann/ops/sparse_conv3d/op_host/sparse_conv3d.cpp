// The index stage of sparse_conv3d, on the vendor's rule.
#include "../../common/host.hpp"
#include "../op_kernel/sparse_conv3d_tiling.h"

namespace tilery::cann_ops {

class SparseConv3d : public ::ops::OpDef {
 public:
  using TilingData = SparseConv3dTilingData;
  static constexpr const char* kOp = "sparse_conv3d";
  static constexpr std::array kAttributes{"kernel_size", "out_spatial_shape", "stride", "padding"};

  explicit SparseConv3d(const char* name) : OpDef(name) {
    Input("indices").DataType({ge::DT_INT32}).Format({ge::FORMAT_ND});
    Output("indices_out").DataType({ge::DT_INT32}).Format({ge::FORMAT_ND});
    Output("indices_pair").DataType({ge::DT_INT32}).Format({ge::FORMAT_ND});
    for (const char* attribute : kAttributes) Attr(attribute).ListInt();
    AICore().AddConfig("ascend910b").AddConfig("ascend910_93").AddConfig("ascend950");
  }

  static ascend::Problem problem_of(const auto* context) {
    ascend::Problem problem{{"indices_shape", input(context, 0).shape}};
    for (size_t i = 0; i < kAttributes.size(); ++i) {
      const auto* list = context->GetAttrs()->GetListInt(i);
      problem[kAttributes[i]] = std::vector(list->GetData(), list->GetData() + list->GetSize());
    }
    return problem;
  }
};

OP_ADD(SparseConv3d);
IMPL_OP(SparseConv3d)
    .InferShape(infer_shapes<SparseConv3d>)
    .InferDataType(infer_int32)
    .TilingParse<CompileInfo>(parse)
    .Tiling(tile<SparseConv3d>);

}  // namespace tilery::cann_ops
