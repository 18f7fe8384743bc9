#include "ops/lut_matmul/weights/gguf_types.hpp"

namespace tilery::ops::lut_matmul {
namespace {

const GgufType& gguf_type_named(std::string_view name, const Checks& checks) {
  std::vector<std::string> names;
  for (const GgufType& type : gguf_types()) {
    if (type.name == name) return type;
    names.emplace_back(type.name);
  }
  checks.fail("the type is ", name, ", but must be ", one_of(names),
              "; for another, dequantise the tensor and call lut_quantize");
}

}  // namespace
}  // namespace tilery::ops::lut_matmul

tilery::LutWeights tilery::lut_from_gguf(const TensorView& blocks, std::string_view type,
                                         const Context& context) {
  using namespace ops::lut_matmul;
  constexpr Checks kOwnChecks("lut_from_gguf");
  const GgufType& own = gguf_type_named(type, kOwnChecks);
  WeightShape shape = WeightShape::of(kOwnChecks, "blocks", blocks, "bytes of a row");
  kOwnChecks.dtype("blocks", blocks.dtype, {DType::uint8});
  kOwnChecks.dense("blocks", blocks, blocks.rank() - 1);
  const int64_t row_bytes = blocks.shape.back();
  kOwnChecks.require(row_bytes % own.block_bytes == 0, "a row has ", row_bytes,
                     " bytes, but a block of ", type, " has ", own.block_bytes);
  const int64_t count = row_bytes / own.block_bytes;
  shape.k = saturating_product(count, own.format.block_k());
  WeightFormat format = own.format;
  format.group_n = greater(shape.n, 1);
  validate(format, shape.n, shape.k, kOwnChecks);
  WeightsBuilder builder(kOwnChecks, format, shape, repeated_table(own.table.data(), format, shape),
                         context);
  return builder.build([&](const WeightsBuilder::Column& column) {
    const std::byte* row = row_start(shape.part_of(blocks, column.expert), column.n);
    own.unpack(reinterpret_cast<const uint8_t*>(row), count, column);
  });
}
