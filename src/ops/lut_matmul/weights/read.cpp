// What LutWeights tells of itself, and its weights as numbers.
#include "base/allow_interrupt.hpp"
#include "base/elements.hpp"
#include "ops/lut_matmul/weights/packed.hpp"

namespace tilery {

void detail::PackedCodes::read_codes(int64_t column, Range depth, uint8_t* to) const {
  const uint8_t* lines = codes.lines + codes.column_offset(column);
  const int64_t bits = codes.bits;
  for (int64_t k = depth.begin; k < depth.end; ++k)
    *to++ = ops::lut_matmul::code_at(lines, k, bits);
}

void detail::PackedCodes::dequantize(int64_t column, const MutableTensorView& to) const {
  std::array<uint8_t, 1024> some{};
  for (int64_t k = 0; k < codes.k;) {
    const int64_t group = k / codes.group_k;
    const int64_t count =
        lesser(lesser(codes.group_k - k % codes.group_k, codes.k - k), std::ssize(some));
    const uint8_t* table = codes.first_table(column) + (group << codes.bits);
    const double scale = codes.scales != nullptr ? element_at(scales_of(column), group) : 1;
    read_codes(column, {k, k + count}, some.data());
    for (const uint8_t code : std::span(some.data(), count)) {
      write_element(to, offset_of(to, k++), scale * (table[code] + codes.lowest));
    }
  }
}

TensorView detail::PackedCodes::scales_of(int64_t column) const {
  return {codes.scales + codes.scale_offset(column, 0),
          codes.scale_dtype,
          {codes.groups_along_k()},
          {ops::lut_matmul::kPanelColumns}};
}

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

void LutWeights::dequantize(const MutableTensorView& out) const {
  constexpr Checks kOwnChecks("dequantize");
  const auto& codes = packed_->codes;
  kOwnChecks.dtype("out", out.dtype,
                   {DType::int8, DType::float16, DType::bfloat16, DType::float32, DType::float64});
  kOwnChecks.require(out.dtype != DType::int8 || codes.scales == nullptr,
                     "out is int8, but weights with scales need a float dtype");
  kOwnChecks.exactly("out", out, out.dtype, {n(), k()});
  kOwnChecks.writable("out", out, {});
  if (k() == 0) return;
  for (int64_t column = 0; column < n(); ++column) {
    allow_interrupt();
    packed_->dequantize(column, row_of(out, column));
  }
}

}  // namespace tilery
