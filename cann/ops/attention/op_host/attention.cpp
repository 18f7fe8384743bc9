// attention on the vendor's rule. It has no kernel here, since that would need the cube unit.
#include "../../common/host.hpp"

namespace tilery::cann_ops {

class Attention : public ::ops::OpDef {
 public:
  // The vendor's record.
  struct TilingData {
    int64_t batch, qHeads, kvHeads, groupSize, qSeqlen, kvSeqlen, embed;
    float scaleValue;
    uint8_t attenMaskCompressMode, isActualSeqLengthsNull, isActualSeqLengthsKVNull;
    uint32_t actualSeqLengthsSize, actualSeqLengthsKVSize, headNumRatio;
    uint32_t blockSize, blockTableDim2, paBlockNumSum, attenMaskQSeqlen, attenMaskKvSeqlen;
    int32_t coreNum;
    int64_t totalSize, qSeqlenOuterSize, splitFactorSize, splitFactorTailSize;
    uint32_t bnAxisStartIdx[64];
    int64_t sparseStartIdx[64];
  };

  static constexpr const char* kOp = "attention";

  explicit Attention(const char* name) : OpDef(name) {
    // q is [batch, length, heads, head size]. So are k and v, or else [pages, page size, ...].
    for (const char* tensor : {"q", "k", "v"}) {
      Input(tensor).DataType({ge::DT_FLOAT16, ge::DT_BF16}).FormatList({ge::FORMAT_ND});
    }
    Input("page_table")
        .ParamType(::ops::OPTIONAL)
        .DataTypeList({ge::DT_INT32})
        .FormatList({ge::FORMAT_ND});
    for (const char* lengths : {"q_lens", "kv_lens"}) {
      Input(lengths)
          .ParamType(::ops::OPTIONAL)
          .DataTypeList({ge::DT_INT64})
          .FormatList({ge::FORMAT_ND})
          .ValueDepend(::ops::OPTIONAL);
    }
    Output("o").Follow("q");
    Attr("mask_type").AttrType(::ops::OPTIONAL).Int(0);
    Attr("scale").Float();
    Attr("kv_seqlen").AttrType(::ops::OPTIONAL).Int(0);  // With pages. 0: all that the table holds.
    AICore().AddConfig("ascend950");
  }

  static ascend::Problem problem_of(const auto* context) {
    const ascend::TensorDesc q = input(context, 0);
    const std::vector<int64_t> k = input(context, 1).shape;
    const std::optional<ascend::TensorDesc> table = optional_input(context, 3);
    if (q.shape.size() != 4 || k.size() != 4 || k != input(context, 2).shape ||
        k[3] != q.shape[3] || (table && table->shape.size() != 2) ||
        (table ? table->shape[0] : k[0]) != q.shape[0]) {
      throw Error(
          "attention: q, k and v need 4 axes and page_table 2, which agree on the batch and the "
          "head size");
    }
    const gert::RuntimeAttrs& attrs = *context->GetAttrs();
    ascend::Problem problem{{"batch", q.shape[0]},
                            {"q_seqlen", q.shape[1]},
                            {"q_heads", q.shape[2]},
                            {"head_dim", q.shape[3]},
                            {"dtype", q.dtype},
                            {"kv_seqlen", k[1]},
                            {"kv_heads", k[2]},
                            {"mask_type", *attrs.GetInt(0)},
                            {"scale", double{*attrs.GetFloat(1)}}};
    if (table) {
      problem["num_blocks"] = k[0];
      problem["block_size"] = k[1];
      problem["max_blocks_per_batch"] = table->shape[1];
      problem["kv_seqlen"] = *attrs.GetInt(2) > 0 ? *attrs.GetInt(2) : table->shape[1] * k[1];
    }
    add_lengths(problem, "q_lens", context->GetOptionalInputTensor(4));
    add_lengths(problem, "kv_lens", context->GetOptionalInputTensor(5));
    return problem;
  }

 private:
  static void add_lengths(ascend::Problem& problem, const char* key, const gert::Tensor* lengths) {
    const int64_t* values = lengths != nullptr ? lengths->GetData<int64_t>() : nullptr;
    if (values != nullptr) problem[key] = std::vector(values, values + lengths->GetShapeSize());
  }
};

OP_ADD(Attention);
IMPL_OP(Attention)
    .InferShape(infer_shapes<Attention>)
    .InferDataType(infer_like_first_input)
    .TilingParse<CompileInfo>(parse)
    .Tiling(tile<Attention>);

}  // namespace tilery::cann_ops
