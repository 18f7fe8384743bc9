// feeds_repeat on the vendor's rule, which shares out the input rows.
#include "../../common/repeat_def.hpp"
#include "../op_kernel/feeds_repeat_tiling.h"

namespace tilery::cann_ops {

struct FeedsRepeat : RepeatDef {
  using RepeatDef::RepeatDef;
  using TilingData = FeedsRepeatTilingData;
};

OP_ADD(FeedsRepeat);
IMPL_OP(FeedsRepeat)
    .InferShape(infer_shapes<FeedsRepeat>)
    .InferDataType(infer_like_first_input)
    .TilingParse<CompileInfo>(parse)
    .Tiling(tile<FeedsRepeat>);

}  // namespace tilery::cann_ops
