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

// Eight stored codes take kBits bytes.
template <int kBits>
void unpack_stored(const uint8_t* from, int64_t count, uint8_t* to) {
  const auto spread = [&](int64_t codes) {
    uint64_t word = 0;
    std::memcpy(&word, from, ceil_div(codes * kBits, 8));
#pragma GCC unroll 8
    for (int64_t i = 0; i < codes; ++i) *to++ = word >> i * kBits & ((1 << kBits) - 1);
  };
  for (; count >= 8; count -= 8, from += kBits) spread(8);
  spread(count);
}

template <int kBits>
void pack_stored(const uint8_t* from, int64_t count, uint8_t* to) {
  const auto gather = [&](int64_t codes) {
    uint64_t word = 0;
#pragma GCC unroll 8
    for (int64_t i = 0; i < codes; ++i) word |= uint64_t{*from++} << i * kBits;
    std::memcpy(to, &word, ceil_div(codes * kBits, 8));
  };
  for (; count >= 8; count -= 8, to += kBits) gather(8);
  gather(count);
}

WeightFormat format_for(const LutArrays& arrays, int64_t bits, LutGroup group) {
  WeightFormat format =
      format_of(bits, group, arrays.scales ? std::optional(arrays.scales->dtype) : std::nullopt);
  if (arrays.subscales)
    format.subscales =
        arrays.subscales->dtype == DType::uint8 ? Subscales::nibbles : Subscales::bytes;
  format.has_mins = arrays.mins.has_value();
  format.has_zeros = arrays.zeros.has_value();
  format.has_order = arrays.order.has_value();
  return format;
}

// unpack(row of arrays.codes, to) gives a byte for each code.
LutWeights pack_arrays(const Checks& checks, const WeightFormat& format, const WeightShape& shape,
                       const LutArrays& arrays, const Context& context,
                       FunctionRef<void(const TensorView&, uint8_t*)> unpack) {
  std::vector<Plane> planes;
  format.for_each_plane(shape.n, shape.k, [&](const Plane& plane) {
    if (plane.index < kScales) return;
    checks.exactly(plane.name(), *array_of(arrays, plane.index), plane.dtype,
                   plane.has_cells() ? shape.with_experts(plane.shape) : plane.shape);
    if (plane.has_cells()) planes.push_back(plane);
  });
  WeightsBuilder builder(checks, format, shape, arrays.tables, context);
  if (arrays.order) builder.set_order(*arrays.order);
  return builder.build([&](const WeightsBuilder::Column& column) {
    const auto row_in = [&](PlaneIndex index) {
      return row_of(shape.part_of(*array_of(arrays, index), column.expert), column.n);
    };
    unpack(row_in(kCodes), column.rows[kCodes]);
    for (const Plane& plane : planes)
      copy_elements(row_in(plane.index), {column.rows[plane.index], plane.dtype, {plane.shape[1]}});
  });
}

void write_plane(const Codes& codes, const Plane& plane, const MutableTensorView& to) {
  if (element_count(to.shape) == 0) return;
  if (plane.index == kTables) {
    std::transform(codes.tables, codes.tables + plane.packed_bytes, static_cast<int8_t*>(to.data),
                   [&](uint8_t entry) { return static_cast<int8_t>(entry + codes.lowest); });
    return;
  }
  if (plane.index == kOrder) return copy_elements({codes.order, plane.dtype, plane.shape}, to);
  std::vector<uint8_t> row(plane.index == kCodes ? round_up(codes.k, kQuadDepth) : 0);
  const auto pack = with_bits(codes.bits, []<int kBits>() { return &pack_stored<kBits>; });
  for (int64_t column = 0; column < codes.n; ++column) {
    allow_interrupt();
    if (plane.has_cells()) {
      copy_elements(cells_of(codes, plane, column), row_of(to, column));
    } else {
      read_codes(codes, column, row.data());
      pack(row.data(), codes.k, static_cast<uint8_t*>(row_of(to, column).data));
    }
  }
}

}  // namespace

LutWeights lut_pack(const TensorView& codes, const TensorView& tables, int64_t bits, LutGroup group,
                    const std::optional<TensorView>& scales, const Context& context) {
  constexpr Checks kOwnChecks("lut_pack");
  kOwnChecks.rank("codes", codes, 2, "[N, K]");
  kOwnChecks.dtype("codes", codes.dtype, {DType::uint8});
  require_plain_width(kOwnChecks, bits);
  const WeightShape shape{0, codes.shape[0], codes.shape[1]};
  const LutArrays arrays{codes, tables, scales};
  const WeightFormat format = format_for(arrays, bits, group);
  validate(format, shape.n, shape.k, kOwnChecks);
  return pack_arrays(kOwnChecks, format, shape, arrays, context,
                     [&](const TensorView& row, uint8_t* to) {
                       if (row.strides[0] != 1)
                         return copy_elements(row, {to, DType::uint8, row.shape});
                       std::copy_n(static_cast<const uint8_t*>(row.data), shape.k, to);
                     });
}

LutWeights lut_from_arrays(const LutArrays& arrays, int64_t k, int64_t bits, LutGroup group,
                           const Context& context) {
  constexpr Checks kOwnChecks("lut_from_arrays");
  const TensorView& codes = arrays.codes;
  WeightShape shape = WeightShape::of(kOwnChecks, "codes", codes, "bytes");
  shape.k = k;
  const WeightFormat format = format_for(arrays, bits, group);
  validate(format, shape.n, k, kOwnChecks);
  kOwnChecks.exactly("codes", codes, DType::uint8,
                     shape.with_experts({shape.n, ceil_div(k * bits, 8)}));
  kOwnChecks.dense("codes", codes, codes.rank() - 1);
  const auto unpack = with_bits(bits, []<int kBits>() { return &unpack_stored<kBits>; });
  return pack_arrays(kOwnChecks, format, shape, arrays, context,
                     [&](const TensorView& row, uint8_t* to) {
                       unpack(static_cast<const uint8_t*>(row.data), k, to);
                     });
}

MutableLutArrays LutWeights::array_shapes() const {
  MutableLutArrays arrays;
  packed_->codes.for_each_plane(n(), k(), [&](const Plane& plane) {
    if (plane.index >= kScales) optional_array(arrays, plane.index).emplace();
    *array_of(arrays, plane.index) = {nullptr, plane.dtype,
                                      shape_of(*packed_).with_experts(plane.shape)};
  });
  return arrays;
}

void LutWeights::to_arrays(const MutableLutArrays& out) const {
  constexpr Checks kOwnChecks("to_arrays");
  const MutableLutArrays shapes = array_shapes();
  for (int i = 0; i < kPlaneCount; ++i) {
    const char* name = kPlaneNames[i];
    const MutableTensorView* array = array_of(out, static_cast<PlaneIndex>(i));
    const MutableTensorView* wanted = array_of(shapes, static_cast<PlaneIndex>(i));
    kOwnChecks.require((array == nullptr) == (wanted == nullptr), name,
                       " must be given if the weights have them, and only then");
    if (array == nullptr || wanted == nullptr) continue;
    kOwnChecks.exactly(name, *array, wanted->dtype, wanted->shape);
    kOwnChecks.dense(name, *array);
    for (int earlier = 0; earlier < i; ++earlier) {
      if (const MutableTensorView* other = array_of(out, static_cast<PlaneIndex>(earlier)))
        kOwnChecks.writable(kPlaneNames[earlier], *other, {*array});
    }
  }
  packed_->codes.for_each_plane(n(), k(), [&](const Plane& plane) {
    for (int64_t expert = 0; expert < packed_->matrices(); ++expert) {
      write_plane(packed_->codes_of(expert), plane,
                  shape_of(*packed_).part_of(*array_of(out, plane.index), expert));
    }
  });
}

}  // namespace tilery
