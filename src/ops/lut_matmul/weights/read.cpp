// What LutWeights tells of itself, and its weights as numbers.
#include <cstring>

#include "base/allow_interrupt.hpp"
#include "base/elements.hpp"
#include "ops/lut_matmul/weights/packed.hpp"

namespace tilery {

void ops::lut_matmul::read_codes(const Codes& codes, int64_t column, uint8_t* to) {
  const uint8_t* lines = codes.lines + codes.column_offset(column);
  const int64_t bits = codes.bits;
  const auto low_bits = [](int64_t count) { return 0x01010101U * ((1U << count) - 1); };
  const auto word_at = [&](int64_t line) {
    uint32_t word = 0;
    std::memcpy(&word, lines + line * kLineBytes, sizeof word);
    return word;
  };
  for (int64_t bit = 0, end = ceil_div(codes.k, kQuadDepth) * bits; bit < end; bit += bits) {
    const int64_t here = lesser(bits, 8 - (bit & 7));
    uint32_t quad = word_at(bit >> 3) >> (bit & 7) & low_bits(here);
    if (here < bits) quad |= (word_at((bit >> 3) + 1) & low_bits(bits - here)) << here;
    std::memcpy(to, &quad, sizeof quad);
    to += sizeof quad;
  }
}

namespace {

using namespace ops::lut_matmul;

// What a group's values are multiplied by, and what is then taken off.
struct GroupTerms {
  double scale = 1;
  double minimum = 0;
};

GroupTerms terms_of(const Codes& codes, int64_t column, int64_t group) {
  if (!codes.has_scales) return {};
  const int64_t at = codes.scale_offset(column, group * codes.group_k / codes.block_k());
  const auto number = [&](const std::byte* plane) {
    return read_element({plane + at, codes.scale_dtype, {}, {}}, 0);
  };
  GroupTerms terms{number(codes.scales)};
  if (codes.has_minimum()) terms.minimum = number(codes.has_mins ? codes.mins : codes.scales);
  const int64_t cell = codes.subscale_offset(column, group);
  if (codes.has_zeros) terms.minimum *= codes.zeros[cell];
  if (codes.subscales == Subscales::bytes)
    terms.scale *= static_cast<int8_t>(codes.subscale_bytes[cell]);
  if (codes.subscales == Subscales::nibbles) {
    terms.scale *= codes.subscale_bytes[cell] & 15;
    terms.minimum *= codes.subscale_bytes[cell] >> 4;
  }
  return terms;
}

// `row` is room for the column's codes.
void dequantize_column(const Codes& codes, int64_t column, std::vector<uint8_t>& row,
                       const MutableTensorView& to) {
  allow_interrupt();
  row.resize(round_up(codes.k, kQuadDepth));
  read_codes(codes, column, row.data());
  for (int64_t k = 0, group = 0; k < codes.k; ++group) {
    const uint8_t* table =
        codes.is_even() ? nullptr : codes.first_table(column) + (group << codes.bits);
    const auto [scale, minimum] = terms_of(codes, column, group);
    for (const int64_t end = k + lesser(codes.group_k, codes.k - k); k < end; ++k) {
      const int value = (table != nullptr ? table[row[k]] : row[k]) + codes.lowest;
      const double weight = scale * value - minimum;
      const int64_t at = offset_of(to, codes.place_of(k));
      if (to.dtype == DType::float32) {
        static_cast<float*>(to.data)[at] = static_cast<float>(weight);  // Ten times as fast.
      } else {
        write_element(to, at, weight);
      }
    }
  }
}

void check_dequantized(const Checks& checks, const Codes& codes, const MutableTensorView& out,
                       const Dims& shape) {
  checks.dtype("out", out.dtype,
               {DType::int8, DType::float16, DType::bfloat16, DType::float32, DType::float64});
  checks.require(out.dtype != DType::int8 || !codes.has_scales,
                 "out is int8, but weights with scales need a float dtype");
  checks.exactly("out", out, out.dtype, shape);
}

}  // namespace

LutWeights::LutWeights(std::shared_ptr<const detail::PackedCodes> packed)
    : packed_(std::move(packed)) {
  require(packed_ != nullptr, "LutWeights: make them with lut_pack");
}

int64_t LutWeights::n() const { return packed_->codes.n; }
int64_t LutWeights::k() const { return packed_->codes.k; }
int64_t LutWeights::bits() const { return packed_->codes.bits; }
LutGroup LutWeights::group() const { return {packed_->codes.group_n, packed_->codes.group_k}; }
LutTableRange LutWeights::table_range() const {
  return {packed_->codes.lowest, packed_->codes.highest};
}
int64_t LutWeights::nbytes() const { return std::ssize(packed_->bytes); }

std::optional<DType> LutWeights::scale_dtype() const {
  const auto& codes = packed_->codes;
  return codes.scales != nullptr ? std::optional(codes.scale_dtype) : std::nullopt;
}

int64_t LutWeights::format() const { return packed_->format(); }
int64_t LutWeights::experts() const { return packed_->experts; }

LutWeights LutWeights::expert(int64_t index) const {
  constexpr Checks kOwnChecks("LutWeights.expert");
  kOwnChecks.require(experts() > 0, "the weights are one matrix, and have no experts");
  kOwnChecks.in_range("the index", index, 0, experts() - 1);
  const auto own = allocate_packed(packed_->codes, {0, n(), k()});
  write_header(*own, table_range());
  std::memcpy(const_cast<uint8_t*>(own->codes.lines), packed_->codes_of(index).lines,
              packed_->expert_bytes);
  return LutWeights(own);
}

void LutWeights::dequantize(const MutableTensorView& out) const {
  constexpr Checks kOwnChecks("dequantize");
  const WeightShape shape = shape_of(*packed_);
  check_dequantized(kOwnChecks, packed_->codes, out, shape.with_experts({n(), k()}));
  kOwnChecks.writable("out", out, {});
  if (k() == 0) return;
  std::vector<uint8_t> row;
  for (int64_t expert = 0; expert < packed_->matrices(); ++expert) {
    const Codes codes = packed_->codes_of(expert);
    const MutableTensorView matrix = shape.part_of(out, expert);
    for (int64_t column = 0; column < n(); ++column)
      dequantize_column(codes, column, row, row_of(matrix, column));
  }
}

void LutWeights::dequantize_rows(const TensorView& rows, const MutableTensorView& out) const {
  constexpr Checks kOwnChecks("dequantize_rows");
  kOwnChecks.require(experts() == 0, "the weights have ", experts(),
                     " experts, but must be one matrix");
  kOwnChecks.rank("rows", rows, 1, "[count]");
  kOwnChecks.dtype("rows", rows.dtype, {DType::int32, DType::int64});
  check_dequantized(kOwnChecks, packed_->codes, out, {rows.shape[0], k()});
  kOwnChecks.writable("out", out, {rows});
  std::vector<uint8_t> row;
  for (int64_t i = 0; i < rows.shape[0]; ++i) {
    const int64_t column = integer_at(rows, i);
    kOwnChecks.require(column >= 0 && column < n(), "rows[", i, "] is ", column,
                       ", but the weights have ", n(), " rows (valid: 0 to ", n() - 1, ")");
    dequantize_column(packed_->codes, column, row, row_of(out, i));
  }
}

}  // namespace tilery
