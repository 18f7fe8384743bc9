// lut_matmul on the vendor's rule. It has no kernel here, since that would need the cube unit.
#include "../../common/host.hpp"

namespace tilery::cann_ops {

class LutMatmul : public ::ops::OpDef {
 public:
  // The vendor's record.
  struct TilingData {
    struct {
      uint32_t batchA, batchB, batchC, batchA1, batchA2, batchA3, batchA4;
      uint32_t batchB1, batchB2, batchB3, batchB4, batchC1, batchC2, batchC3, batchC4;
      uint32_t singleCoreBatch, isPerTensor, isPertoken, isDoubleScale, biasThreeDim;
      uint32_t ubCalcM, ubCalcN, needUbBuffer, realSingleCoreM, realSingleCoreN, biasDtype, ubSize;
      uint32_t isMClash, isNClash, groupSizeM, groupSizeN, groupSizeK;
    } params;
    AscendC::tiling::TCubeTiling matmulTiling;
    struct {
      uint32_t mTileCntL2, nTileCntL2, mTileBlock, nTileBlock, calOrder, isBasicTiling;
    } tileL2cacheTiling;
    struct {
      uint32_t mTailTile, nTailTile, mBaseTailSplitCnt, nBaseTailSplitCnt, mTailMain, nTailMain;
    } adaptiveSlidingWin;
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
    Attr("transpose_x1").AttrType(::ops::OPTIONAL).Bool(false);
    Attr("transpose_x2").AttrType(::ops::OPTIONAL).Bool(false);
    AICore().AddConfig("mc62cm12a");
  }

  static ascend::Problem problem_of(const auto* context) {
    const gert::RuntimeAttrs& attrs = *context->GetAttrs();
    ascend::Problem problem{{"group_size", *attrs.GetInt(0)},
                            {"transpose_x1", *attrs.GetBool(2)},
                            {"transpose_x2", *attrs.GetBool(3)}};
    for (size_t i = 0; i < kInputs.size(); ++i) {
      if (const auto tensor = optional_input(context, i)) problem[kInputs[i]] = *tensor;
    }
    // The rule looks only at the dtype of y.
    problem["y"] = ascend::TensorDesc{attrs.GetStr(1), {}};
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
