// The definition of feeds_repeat, whichever way its work is cut.
#pragma once

#include "host.hpp"

namespace tilery::cann_ops {

class RepeatDef : public ::ops::OpDef {
 public:
  static constexpr const char* kOp = "feeds_repeat";

  explicit RepeatDef(const char* name) : OpDef(name) {
    Input("feeds")
        .DataTypeList({ge::DT_FLOAT, ge::DT_FLOAT16, ge::DT_BF16})
        .FormatList({ge::FORMAT_ND});
    Input("feeds_repeat_times")
        .DataTypeList({ge::DT_INT32, ge::DT_INT64})
        .FormatList({ge::FORMAT_ND});
    Output("y").Follow("feeds", ::ops::FollowType::DTYPE).FormatList({ge::FORMAT_ND});
    Attr("output_feeds_size").Int();
    AICore().AddConfig("ascend910b").AddConfig("ascend910_93").AddConfig("ascend950");
  }

  static ascend::Problem problem_of(const auto* context) {
    const ascend::TensorDesc feeds = input(context, 0);
    const ascend::TensorDesc counts = input(context, 1);
    return {{"feeds_shape", feeds.shape},
            {"feeds_dtype", feeds.dtype},
            {"repeat_times_shape", counts.shape},
            {"repeat_times_dtype", counts.dtype},
            {"output_feeds_size", *context->GetAttrs()->GetInt(0)}};
  }
};

}  // namespace tilery::cann_ops
