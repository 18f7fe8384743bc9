// feeds_repeat on tilery's own plan, which shares out the output, whatever the counts are.
#include "../../common/repeat_def.hpp"
#include "../op_kernel/feeds_repeat_balanced_tiling.h"
#include "tilery/feeds_repeat.hpp"

namespace tilery::cann_ops {
namespace {

using BalancedData = FeedsRepeatBalancedTilingData;

FeedsRepeatProblem repeat_problem(const auto* context) {
  const ascend::TensorDesc feeds = input(context, 0);
  const int64_t output_rows = *context->GetAttrs()->GetInt(0);
  if (feeds.shape.empty() || input(context, 1).shape != std::vector{feeds.shape[0]} ||
      output_rows < 0) {
    throw Error(
        "feeds_repeat: feeds needs rows, each with one count, and output_feeds_size must not be "
        "negative");
  }
  gert::Shape row;
  for (size_t axis = 1; axis < feeds.shape.size(); ++axis) row.AppendDim(feeds.shape[axis]);
  const DType same_size = feeds.dtype == "float32" ? DType::float32 : DType::float16;
  return {feeds.shape[0], row.GetShapeSize(), output_rows, same_size};
}

// The vendor's rule refuses more rows than UB can count, so its inference cannot serve.
ge::graphStatus infer_repeated_shape(gert::InferShapeContext* context) {
  return guarded(context, [&] {
    gert::Shape& shape = *context->GetOutputShape(0) = *context->GetInputShape(0);
    shape[0] = repeat_problem(context).output_size;
  });
}

ge::graphStatus tile_by_output(gert::TilingContext* context) {
  return guarded(context, [&] {
    const FeedsRepeatProblem problem = repeat_problem(context);
    const Plan plan = plan_feeds_repeat(problem, target_of(context));
    auto& data = tiling_data<BalancedData>(context);
    data = {problem.rows, problem.row_elements, problem.output_size, plan.tiling().block[1], {}};
    int64_t block = 0;
    for (const Tile& tile : plan.tiling().tiles) {
      if (tile.core >= BalancedData::kMaxBlocks)
        throw Error("feeds_repeat: the chip has over 128 cores");
      // Tiles come in the order of the output.
      for (; block < tile.core; ++block) data.starts[block + 2] = data.starts[block + 1];
      data.starts[block + 1] = (tile.box.end[0] - 1) * problem.row_elements + tile.box.end[1];
    }
    context->SetBlockDim(block + 1);
    context->GetWorkspaceSizes(1)[0] = 0;
  });
}

struct FeedsRepeatBalanced : RepeatDef {
  using RepeatDef::RepeatDef;
};

OP_ADD(FeedsRepeatBalanced);
IMPL_OP(FeedsRepeatBalanced)
    .InferShape(infer_repeated_shape)
    .InferDataType(infer_like_first_input)
    .TilingParse<CompileInfo>(parse)
    .Tiling(tile_by_output);

}  // namespace
}  // namespace tilery::cann_ops
