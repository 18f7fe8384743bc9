// A tiling function in the shape that CANN calls, built on tilery. TilingContext stands in for
// gert::TilingContext and the platform query, so this builds without the vendor's toolkit.
#include <cstdio>
#include <vector>

#include "tilery/ascend.hpp"

namespace {

struct TilingContext {
  // What the framework gives.
  std::vector<std::vector<int64_t>> input_shapes;
  std::vector<std::string> input_dtypes;
  std::vector<int64_t> attributes;
  std::string soc_version;

  // What it takes back.
  std::vector<std::vector<int64_t>> output_shapes{};
  int64_t block_dim = 0;
  int64_t tiling_key = 0;
  int64_t workspace_bytes = 0;
  std::vector<std::byte> raw_tiling_data{};
};

enum class GraphStatus : uint8_t { success, failed };

GraphStatus feeds_repeat_tiling(TilingContext& context) try {
  namespace ascend = tilery::ascend;
  const ascend::Problem problem{{"feeds_shape", context.input_shapes.at(0)},
                                {"feeds_dtype", context.input_dtypes.at(0)},
                                {"repeat_times_shape", context.input_shapes.at(1)},
                                {"repeat_times_dtype", context.input_dtypes.at(1)},
                                {"output_feeds_size", context.attributes.at(0)}};
  const tilery::Target target = tilery::find_target(context.soc_version);
  const ascend::Record record = ascend::tiling("feeds_repeat", problem, target);

  // Worth doing in a debug build, and whenever you change a field yourself.
  const std::vector<tilery::Finding> findings =
      ascend::check("feeds_repeat", problem, target, record);
  for (const tilery::Finding& finding : findings) std::printf("%s\n", finding.message.c_str());

  context.output_shapes = {ascend::outputs("feeds_repeat", problem).front().shape};
  context.block_dim = record.block_dim;
  context.tiling_key = record.tiling_key;
  context.workspace_bytes = record.workspace_bytes;
  context.raw_tiling_data.assign(record.to_bytes().begin(), record.to_bytes().end());
  return findings.empty() ? GraphStatus::success : GraphStatus::failed;
} catch (const tilery::Error& error) {
  std::printf("%s\n", error.what());
  return GraphStatus::failed;
}

}  // namespace

int main() {
  TilingContext context{.input_shapes = {{100, 7168}, {100}},
                        .input_dtypes = {"bfloat16", "int64"},
                        .attributes = {4096},
                        .soc_version = "Ascend910B1"};
  if (feeds_repeat_tiling(context) != GraphStatus::success) return 1;
  std::printf("block dim %d, key %d, %zu bytes\n", static_cast<int>(context.block_dim),
              static_cast<int>(context.tiling_key), context.raw_tiling_data.size());

  context.input_shapes[1] = {99};
  return feeds_repeat_tiling(context) == GraphStatus::failed ? 0 : 1;
}
