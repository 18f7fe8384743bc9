// y = x + 1, with the fault that an attribute names. The line of each fault is marked with its
// name, and tests/python/test_emulate_faults.py expects the finding to point there.
#include "register/op_def_registry.h"
#include "register/tilingdata_base.h"

namespace optiling {

BEGIN_TILING_DATA_DEF(Cut)
TILING_DATA_FIELD_DEF(uint8_t, tiles);
TILING_DATA_FIELD_DEF(int64_t, per_tile);
END_TILING_DATA_DEF

BEGIN_TILING_DATA_DEF(FaultsTilingData)
TILING_DATA_FIELD_DEF(uint16_t, elements);
TILING_DATA_FIELD_DEF_STRUCT(Cut, cut);
TILING_DATA_FIELD_DEF_ARR(char, 32, fault);
END_TILING_DATA_DEF

REGISTER_TILING_DATA_CLASS(Faults, FaultsTilingData)

namespace {

constexpr int64_t kBlocks = 4;
constexpr int64_t kTiles = 4;

void misbehave(const std::string& fault, gert::TilingContext* context) {
  const gert::CompileTimeTensorDesc* absent = context->GetInputDesc(7);
  if (fault == "host_null") context->SetTilingKey(absent->GetDataType());  // [host_null]
  if (fault == "host_throw") throw std::out_of_range("no such case");      // [host_throw]
  if (fault == "host_exit") std::exit(0);
  if (fault == "host_print") std::printf("<b>\x1b[2J</b>\n");
  if (fault == "no_blocks") context->SetBlockDim(0);  // [no_blocks]
  if (fault == "wrong_key") context->SetTilingKey(9);
  std::vector<std::string> hoard;
  while (fault == "host_hoard") hoard.emplace_back(1 << 26, 'x');  // [host_hoard]
}

ge::graphStatus tile(gert::TilingContext* context) {
  const std::string fault = context->GetAttrs()->GetStr(0);
  const int64_t elements = context->GetInputShape(0)->GetStorageShape().GetShapeSize();
  OP_CHECK_IF(elements % (8 * kBlocks * kTiles) != 0,
              OP_LOGE(context, "%ld elements do not fill whole tiles", elements),
              return ge::GRAPH_FAILED);
  FaultsTilingData tiling;
  gert::TilingData* raw = context->GetRawTilingData();
  if (fault == "own_buffer") tiling.SetDataPtr(raw->GetData());
  tiling.set_elements(elements);  // [narrowed]
  tiling.cut.set_tiles(kTiles);
  tiling.cut.set_per_tile(elements / (kBlocks * kTiles));
  fault.copy(tiling.get_fault(), 31);
  if (fault != "own_buffer") tiling.SaveToBuffer(raw->GetData(), raw->GetCapacity());
  raw->SetDataSize(tiling.GetDataSize());
  context->SetBlockDim(kBlocks);
  context->SetTilingKey(1);
  context->GetWorkspaceSizes(1)[0] = (16 << 20) + 256;
  misbehave(fault, context);
  return ge::GRAPH_SUCCESS;
}

class Faults : public ops::OpDef {
 public:
  explicit Faults(const char* name) : OpDef(name) {
    Input("x").DataType({ge::DT_FLOAT});
    Output("y").Follow("x");
    Attr("fault").AttrType(ops::OPTIONAL).String("");
    AICore().SetTiling(tile).AddConfig("ascend910b");
  }
};

OP_ADD(Faults);

}  // namespace
}  // namespace optiling
