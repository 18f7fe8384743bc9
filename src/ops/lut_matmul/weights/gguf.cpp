#include <cstring>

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

bool has_table_of(const Codes& codes, const GgufType& type) {
  const int64_t entries = codes.table_entries();
  for (int64_t i = 0; i < (codes.is_even() ? 1 : codes.groups_along_k()) * entries; ++i) {
    if (codes.tables[i] + codes.lowest != type.table[i % entries]) return false;
  }
  return true;
}

// `room` is for a byte of each k, in each plane.
void write_blocks(const Codes& codes, int64_t column, const GgufType& type, uint8_t* room,
                  uint8_t* blocks) {
  ColumnRows rows{};
  for (size_t i = 0; i < rows.size(); ++i) rows[i] = room + i * codes.k;
  read_codes(codes, column, rows[kCodes]);
  codes.for_each_plane(codes.n, codes.k, [&](const Plane& plane) {
    if (!plane.has_cells()) return;
    const TensorView cells = cells_of(codes, plane, column);
    const int64_t bytes = size_of(plane.dtype);
    for (int64_t i = 0; i < cells.shape[0]; ++i)
      std::memcpy(rows[plane.index] + i * bytes, row_start(cells, i), bytes);
  });
  std::memset(blocks, 0, codes.blocks_along_k() * type.block_bytes);
  type.pack(blocks, codes.blocks_along_k(), rows);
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
    own.unpack(reinterpret_cast<const uint8_t*>(row), count, column.rows);
  });
}

void tilery::lut_to_gguf(const LutWeights& weights, std::string_view type,
                         const MutableTensorView& blocks) {
  using namespace ops::lut_matmul;
  constexpr Checks kOwnChecks("lut_to_gguf");
  const GgufType& own = gguf_type_named(type, kOwnChecks);
  const detail::PackedCodes& packed = weights.packed();
  const WeightShape shape = shape_of(packed);
  WeightFormat format = own.format;
  format.group_n = greater(shape.n, 1);
  kOwnChecks.require(static_cast<const WeightFormat&>(packed.codes) == format &&
                         shape.k % format.block_k() == 0 &&
                         (shape.n == 0 || has_table_of(packed.codes, own)),
                     "the weights do not have the form of ", type);
  kOwnChecks.exactly("blocks", blocks, DType::uint8,
                     shape.with_experts({shape.n, shape.k / format.block_k() * own.block_bytes}));
  kOwnChecks.dense("blocks", blocks, blocks.rank() - 1);
  kOwnChecks.writable("blocks", blocks, {});
  if (element_count(blocks.shape) == 0) return;
  std::vector<uint8_t> room(kOrder * shape.k);
  for (int64_t expert = 0; expert < packed.matrices(); ++expert) {
    for (int64_t column = 0; column < shape.n; ++column) {
      write_blocks(packed.codes_of(expert), column, own, room.data(),
                   reinterpret_cast<uint8_t*>(row_start(shape.part_of(blocks, expert), column)));
    }
  }
}

std::vector<std::string_view> tilery::lut_gguf_types() {
  std::vector<std::string_view> names;
  for (const auto& type : ops::lut_matmul::gguf_types()) names.push_back(type.name);
  return names;
}
