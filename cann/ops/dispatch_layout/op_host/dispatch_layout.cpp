// dispatch_layout on the vendor's rule.
#include "../../common/host.hpp"
#include "../op_kernel/dispatch_layout_tiling.h"

namespace tilery::cann_ops {

class DispatchLayout : public ::ops::OpDef {
 public:
  using TilingData = DispatchLayoutTilingData;
  static constexpr const char* kOp = "dispatch_layout";
  static constexpr std::array kAttributes{"num_tokens", "num_ranks", "num_experts", "num_topk"};

  explicit DispatchLayout(const char* name) : OpDef(name) {
    Input("topk_idx").DataType({ge::DT_INT64}).Format({ge::FORMAT_ND});
    // The blocks add into the two counts.
    Output("num_tokens_per_rank").DataType({ge::DT_INT32}).Format({ge::FORMAT_ND}).InitValue(0);
    Output("num_tokens_per_expert").DataType({ge::DT_INT32}).Format({ge::FORMAT_ND}).InitValue(0);
    Output("is_token_in_rank").DataType({ge::DT_INT32}).Format({ge::FORMAT_ND});
    for (const char* attribute : kAttributes) Attr(attribute).Int();
    AICore().AddConfig("ascend910b").AddConfig("ascend910_93").AddConfig("ascend950");
  }

  static ascend::Problem problem_of(const auto* context) {
    const ascend::TensorDesc ids = input(context, 0);
    ascend::Problem problem{{"topk_idx_shape", ids.shape}, {"topk_idx_dtype", ids.dtype}};
    for (size_t i = 0; i < kAttributes.size(); ++i)
      problem[kAttributes[i]] = *context->GetAttrs()->GetInt(i);
    return problem;
  }
};

OP_ADD(DispatchLayout);
IMPL_OP(DispatchLayout)
    .InferShape(infer_shapes<DispatchLayout>)
    .InferDataType(infer_int32)
    .TilingParse<CompileInfo>(parse)
    .Tiling(tile<DispatchLayout>);

}  // namespace tilery::cann_ops
