// lut_matmul on the vendor's rule. It has no kernel here, since that would need the cube unit.
#include "../../common/host.hpp"

namespace tilery::cann_ops {

class LutMatmul : public ::ops::OpDef {
 public:
  struct TilingData {
    uint8_t record[376];  // tilery.ascend.decode names the fields.
  };

  static constexpr const char* kOp = "lut_matmul";
  static constexpr std::array kInputs{"x1", "x2", "x2_table", "x2_scale", "bias", "x2_offset"};

  explicit LutMatmul(const char* name) : OpDef(name) {
    Input("x1").DataTypeList({ge::DT_INT8}).FormatList({ge::FORMAT_ND});
    Input("x2")
        .DataType({ge::DT_UINT1, ge::DT_INT2, ge::DT_INT4})
        .FormatList({ge::FORMAT_FRACTAL_NZ});
    Input("x2_table").DataType({ge::DT_INT4, ge::DT_INT4, ge::DT_INT8}).FormatList({ge::FORMAT_ND});
    Input("x2_scale").DataTypeList({ge::DT_UINT64, ge::DT_INT64}).FormatList({ge::FORMAT_ND});
    Input("bias")
        .ParamType(::ops::OPTIONAL)
        .DataTypeList({ge::DT_INT32})
        .FormatList({ge::FORMAT_ND});
    Input("x2_offset")
        .ParamType(::ops::OPTIONAL)
        .DataTypeList({ge::DT_FLOAT})
        .FormatList({ge::FORMAT_ND});
    Output("y").DataTypeList({ge::DT_INT8, ge::DT_FLOAT16}).FormatList({ge::FORMAT_ND});
    Attr("group_size").AttrType(::ops::OPTIONAL).Int(-1);
    Attr("out_dtype").AttrType(::ops::OPTIONAL).String("int8");
    AICore().AddConfig("mc62cm12a");
  }

  static ascend::Problem problem_of(const auto* context) {
    ascend::Problem problem{{"group_size", *context->GetAttrs()->GetInt(0)}};
    for (size_t i = 0; i < kInputs.size(); ++i) {
      if (const auto tensor = optional_input(context, i)) problem[kInputs[i]] = *tensor;
    }
    // The rule looks only at the dtype of y.
    problem["y"] = ascend::TensorDesc{context->GetAttrs()->GetStr(1), {}};
    return problem;
  }

  static ge::graphStatus infer_dtype(gert::InferDataTypeContext* context) {
    const bool is_int8 = std::string_view(context->GetAttrs()->GetStr(1)) == "int8";
    return context->SetOutputDataType(0, is_int8 ? ge::DT_INT8 : ge::DT_FLOAT16);
  }
};

OP_ADD(LutMatmul);
IMPL_OP(LutMatmul)
    .InferShape(infer_shapes<LutMatmul>)
    .InferDataType(LutMatmul::infer_dtype)
    .TilingParse<CompileInfo>(parse)
    .Tiling(tile<LutMatmul>);

}  // namespace tilery::cann_ops
