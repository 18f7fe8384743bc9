// Weights from plain arrays, and back.
#include <cstring>

#include "base/allow_interrupt.hpp"
#include "base/elements.hpp"
#include "ops/lut_matmul/weights/build.hpp"

namespace tilery {
namespace {

using namespace ops::lut_matmul;

// One-dimensional, and of one dtype.
void copy_elements(const TensorView& from, const MutableTensorView& to) {
  const int64_t bytes = size_of(from.dtype);
  for (int64_t i = 0; i < from.shape[0]; ++i) {
    std::memcpy(static_cast<std::byte*>(to.data) + offset_of(to, i) * bytes,
                static_cast<const std::byte*>(from.data) + offset_of(from, i) * bytes, bytes);
  }
}

WeightFormat format_for(const LutArrays& arrays, int64_t bits, LutGroup group) {
  return format_of(bits, group, arrays.scales ? std::optional(arrays.scales->dtype) : std::nullopt);
}

LutWeights pack_arrays(const Checks& checks, const WeightFormat& format, int64_t k,
                       const LutArrays& arrays, const Context& context,
                       FunctionRef<void(int64_t, uint8_t*)> read_codes) {
  const int64_t n = arrays.codes.shape[0];
  const int64_t groups = ceil_div(k, format.group_k);
  const std::optional<TensorView>& scales = arrays.scales;
  if (scales) checks.exactly("scales", *scales, scales->dtype, {n, groups});
  WeightsBuilder builder(checks, format, n, k, arrays.tables, context);
  return builder.build([&](const WeightsBuilder::Column& column) {
    read_codes(column.n, column.codes);
    if (scales) copy_elements(row_of(*scales, column.n), {column.scales, scales->dtype, {groups}});
  });
}

}  // namespace

LutWeights lut_pack(const TensorView& codes, const TensorView& tables, int64_t bits, LutGroup group,
                    const std::optional<TensorView>& scales, const Context& context) {
  constexpr Checks kOwnChecks("lut_pack");
  kOwnChecks.rank("codes", codes, 2, "[N, K]");
  kOwnChecks.dtype("codes", codes.dtype, {DType::uint8});
  const int64_t k = codes.shape[1];
  const LutArrays arrays{codes, tables, scales};
  const WeightFormat format = format_for(arrays, bits, group);
  validate(format, codes.shape[0], k, kOwnChecks);
  return pack_arrays(kOwnChecks, format, k, arrays, context, [&](int64_t n, uint8_t* to) {
    const TensorView row = row_of(codes, n);
    if (codes.strides[1] != 1) return copy_elements(row, {to, DType::uint8, {k}});
    std::copy_n(static_cast<const uint8_t*>(row.data), k, to);
  });
}

LutWeights lut_from_arrays(const LutArrays& arrays, int64_t k, int64_t bits, LutGroup group,
                           const Context& context) {
  constexpr Checks kOwnChecks("lut_from_arrays");
  const TensorView& codes = arrays.codes;
  kOwnChecks.rank("codes", codes, 2, "[N, bytes]");
  const WeightFormat format = format_for(arrays, bits, group);
  validate(format, codes.shape[0], k, kOwnChecks);
  format.for_each_plane([&](const Plane& plane) {
    if (plane.index == kTables) return;  // The builder says more of what is wrong with those.
    kOwnChecks.exactly(plane.name(), *array_of(arrays, plane.index), plane.dtype,
                       plane.stored_shape(codes.shape[0], k));
  });
  kOwnChecks.dense("codes", codes, 1);
  return pack_arrays(kOwnChecks, format, k, arrays, context, [&](int64_t n, uint8_t* to) {
    const auto* from = static_cast<const uint8_t*>(row_of(codes, n).data);
    for (int64_t bit = 0, end = k * bits, width = bits; bit < end; bit += width) {
      *to++ = from[bit >> 3] >> (bit & 7) & ((1 << width) - 1);
    }
  });
}

void LutWeights::to_arrays(const MutableLutArrays& out) const {
  constexpr Checks kOwnChecks("to_arrays");
  const Codes& codes = packed_->codes;
  kOwnChecks.require(out.scales.has_value() == codes.has_scales,
                     "scales must be given if the weights have them, and only then");
  codes.for_each_plane([&](const Plane& plane) {
    const MutableTensorView& array = *array_of(out, plane.index);
    kOwnChecks.exactly(plane.name(), array, plane.dtype, plane.stored_shape(n(), k()));
    kOwnChecks.dense(plane.name(), array);
  });
  kOwnChecks.writable("codes", out.codes, {out.tables, out.scales});
  kOwnChecks.writable("tables", out.tables, {out.scales});
  if (k() == 0) return;

  std::transform(codes.tables, codes.tables + element_count(out.tables.shape),
                 static_cast<int8_t*>(out.tables.data),
                 [&](uint8_t entry) { return static_cast<int8_t>(entry + codes.lowest); });
  std::array<uint8_t, 1024> some{};
  const int64_t width = bits();
  for (int64_t column = 0; column < n(); ++column) {
    allow_interrupt();
    if (out.scales) copy_elements(packed_->scales_of(column), row_of(*out.scales, column));
    auto* to = static_cast<uint8_t*>(row_of(out.codes, column).data);
    std::fill_n(to, out.codes.shape[1], 0);
    for (int64_t first = 0, bit = 0; first < k(); first += std::ssize(some)) {
      const Range depth{first, lesser(first + std::ssize(some), k())};
      packed_->read_codes(column, depth, some.data());
      for (const uint8_t code : std::span(some.data(), depth.size())) {
        to[bit >> 3] |= code << (bit & 7);
        bit += width;
      }
    }
  }
}

}  // namespace tilery
