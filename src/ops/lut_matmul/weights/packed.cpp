// The packed bytes: their header, and where each plane lies.
#include "ops/lut_matmul/weights/packed.hpp"

#include <cmath>
#include <cstring>

#include "base/elements.hpp"

namespace tilery::ops::lut_matmul {
namespace {

// State dicts hold these bytes, so a tag's layout never changes. Format 1 leaves the fields after
// `highest` zero.
struct Header {
  static constexpr uint32_t kFormat1 = 0x314c5554;
  static constexpr uint32_t kFormat2 = 0x324c5554;
  static constexpr int32_t kNoScales = -1;

  uint32_t layout = 0;
  int32_t scale_dtype = kNoScales;
  int64_t n = 0;
  int64_t k = 0;
  int64_t bits = 0;
  LutGroup group;
  int32_t lowest = 0;
  int32_t highest = 0;
  int32_t experts = 0;
  uint8_t subscales = 0;
  uint8_t has_mins = 0;
  uint8_t has_zeros = 0;
  uint8_t has_order = 0;
};
static_assert(sizeof(Header) == kLineBytes);

// Kernels read codes to the end of a grain, and 16 bytes for any table.
constexpr int64_t kSlackBytes = 3 * kLineBytes;

// Calls visit(pointer, its plane).
template <class SomeCodes, class Visit>
void for_each_pointer(SomeCodes& codes, const Visit& visit) {
  visit(codes.lines, kCodes);
  visit(codes.tables, kTables);
  visit(codes.scales, kScales);
  visit(codes.subscale_bytes, kSubscales);
  visit(codes.mins, kMins);
  visit(codes.zeros, kZeros);
  visit(codes.order, kOrder);
}

struct Offsets {
  std::array<int64_t, kPlaneCount> of_plane{};
  int64_t expert_bytes = 0;
  int64_t end = kLineBytes;
};

// The tables come last, since their odd size would misalign what followed.
Offsets offsets_of(const WeightFormat& format, const WeightShape& shape) {
  Offsets offsets;
  for (const bool tables : {false, true}) {
    format.for_each_plane(shape.n, shape.k, [&](const Plane& plane) {
      if ((plane.index == kTables) != tables) return;
      offsets.of_plane[plane.index] = offsets.end;
      offsets.end = saturating_add(offsets.end, plane.packed_bytes);
    });
  }
  if (shape.experts > 0) {
    offsets.expert_bytes = round_down(offsets.end - 1, kLineBytes);  // Less the header, rounded up.
    offsets.end =
        saturating_add(kLineBytes, saturating_product(offsets.expert_bytes, shape.experts));
  }
  offsets.end = saturating_add(offsets.end, kSlackBytes);
  return offsets;
}

std::shared_ptr<detail::PackedCodes> packed_at(const std::byte* first, const WeightFormat& format,
                                               const WeightShape& shape, const Offsets& offsets) {
  auto packed = std::make_shared<detail::PackedCodes>();
  Codes& codes = packed->codes = {format, shape.n, shape.k};
  const auto point = [&]<class T>(const T*& plane, PlaneIndex index) {
    if (offsets.of_plane[index] > 0)
      plane = reinterpret_cast<const T*>(first + offsets.of_plane[index]);
  };
  for_each_pointer(codes, point);
  packed->bytes = {first, static_cast<size_t>(offsets.end)};
  packed->experts = shape.experts;
  packed->expert_bytes = offsets.expert_bytes;
  return packed;
}

// An infinity and a NaN have every bit of the exponent set.
template <class Bits>
bool all_finite(const std::byte* plane, int64_t bytes, Bits exponent) {
  const auto* first = reinterpret_cast<const Bits*>(plane);
  Bits any = 0;
  for (int64_t i = 0; i < bytes / int64_t{sizeof(Bits)}; ++i)
    any |= static_cast<Bits>((first[i] & exponent) == exponent);
  return any == 0;
}

void check_finite(const Checks& checks, const Codes& codes, const Plane& plane, int64_t expert) {
  const std::byte* first = plane.index == kScales ? codes.scales : codes.mins;
  if (plane.dtype == DType::float32
          ? all_finite<uint32_t>(first, plane.packed_bytes, 0x7f800000)
          : all_finite<uint16_t>(first, plane.packed_bytes,
                                 plane.dtype == DType::float16 ? 0x7c00 : 0x7f80))
    return;
  for (int64_t column = 0; column < codes.n; ++column) {
    const TensorView cells = cells_of(codes, plane, column);
    for (int64_t block = 0; block < cells.shape[0]; ++block) {
      const double value = element_at(cells, block);
      if (std::isfinite(value)) continue;
      checks.fail("the ", plane.index == kScales ? "scale" : "min", " of ",
                  expert < 0 ? "" : concat("expert ", expert, ", "), "row ", column, ", columns ",
                  block * codes.block_k(), " on, is ", value, ", but must be finite");
    }
  }
}

void check_order(const Checks& checks, const Codes& codes) {
  std::vector<bool> taken(codes.k);
  for (int64_t i = 0; i < codes.k; ++i) {
    const int64_t k = codes.order[i];
    checks.require(k >= 0 && k < codes.k && !taken[k], "order[", i, "] is ", k,
                   ", but order must hold each of 0 to ", codes.k - 1, " once");
    taken[k] = true;
  }
}

}  // namespace

Codes Codes::moved_by(int64_t bytes) const {
  Codes moved = *this;
  for_each_pointer(moved, [&]<class T>(const T*& plane, PlaneIndex) {
    if (plane != nullptr)
      plane = reinterpret_cast<const T*>(reinterpret_cast<const std::byte*>(plane) + bytes);
  });
  return moved;
}

WeightFormat format_of(int64_t bits, LutGroup group, std::optional<DType> scale_dtype) {
  return {bits, group.n, group.k, scale_dtype.has_value(), scale_dtype.value_or(DType::float32)};
}

void require_plain_width(const Checks& checks, int64_t bits) {
  checks.require(is_plain_width(bits), "bits is ", bits, ", but must be 1, 2 or 4");
}

void validate(const WeightFormat& format, int64_t n, int64_t k, const Checks& checks) {
  checks.in_range("N", n, 0, kInt32Max);
  checks.in_range("K", k, 0, kInt32Max);
  checks.require(is_known_width(format.bits), "bits is ", format.bits,
                 ", but must be 1, 2, 3, 4, 5, 6 or 8");
  checks.in_range("the group's size along N", format.group_n, 1, kInt64Max);
  checks.in_range("the group's size along K", format.group_k, 1, kInt64Max);
  checks.float_dtype("scales", format.scale_dtype);
  checks.require(format.has_scales || format.is_plain(),
                 "scales is missing, but only 1-, 2- and 4-bit codes with no other array than "
                 "their tables do without");
  checks.require(!format.is_even() || format.group_n >= n, "the group's size along N is ",
                 format.group_n, ", but must be at least N = ", n, " for ", format.bits,
                 "-bit codes, which have one table");
  checks.require(format.block_k() % format.group_k == 0, "the group's size along K is ",
                 format.group_k, ", but with subscales it must divide ", kBlockDepth);
  checks.require(format.subscales != Subscales::nibbles || !format.has_zeros,
                 "zeros was given, but uint8 subscales hold the zeros in their upper halves");
}

WeightShape WeightShape::of(const Checks& checks, std::string_view name, const TensorView& array,
                            std::string_view last_axis) {
  checks.view(name, array);
  const Dims& shape = array.shape;
  if (array.rank() == 2) return {0, shape[0], shape[1]};
  checks.require(array.rank() == 3, name, " has shape ", shape, ", but must be [N, ", last_axis,
                 "] or [E, N, ", last_axis, "]");
  checks.in_range("the number of experts", shape[0], 1, kMostExperts);
  return {shape[0], shape[1], shape[2]};
}

Dims WeightShape::with_experts(const Dims& shape) const {
  if (experts == 0) return shape;
  std::array<int64_t, Dims::kMaxRank> sizes{experts};
  std::ranges::copy(shape, sizes.begin() + 1);
  return Dims(std::span(sizes.data(), shape.size() + 1));
}

std::shared_ptr<detail::PackedCodes> allocate_packed(const WeightFormat& format,
                                                     const WeightShape& shape) {
  const Offsets offsets = offsets_of(format, shape);
  const auto owned = std::make_shared<Storage<std::byte>>(offsets.end);
  std::memset(owned->data(), 0, owned->size());
  auto packed = packed_at(owned->data(), format, shape, offsets);
  packed->owned = owned;
  return packed;
}

void write_header(detail::PackedCodes& packed, LutTableRange range) {
  Codes& codes = packed.codes;
  codes.lowest = static_cast<int32_t>(range.lowest);
  codes.highest = static_cast<int32_t>(range.highest);
  const Header header{
      .layout = packed.format() == 1 ? Header::kFormat1 : Header::kFormat2,
      .scale_dtype = codes.has_scales ? static_cast<int32_t>(codes.scale_dtype) : Header::kNoScales,
      .n = codes.n,
      .k = codes.k,
      .bits = codes.bits,
      .group = {codes.group_n, codes.group_k},
      .lowest = codes.lowest,
      .highest = codes.highest,
      .experts = static_cast<int32_t>(packed.experts),
      .subscales = static_cast<uint8_t>(codes.subscales),
      .has_mins = static_cast<uint8_t>(codes.has_mins),
      .has_zeros = static_cast<uint8_t>(codes.has_zeros),
      .has_order = static_cast<uint8_t>(codes.has_order)};
  std::memcpy(packed.owned->data(), &header, sizeof header);
}

TensorView cells_of(const Codes& codes, const Plane& plane, int64_t column) {
  const void* first = nullptr;
  for_each_pointer(codes, [&](const void* at, PlaneIndex index) {
    if (index == plane.index) first = at;
  });
  const int64_t cells = plane.shape[1];
  return {static_cast<const std::byte*>(first) +
              Codes::cell_index(column, 0, cells) * size_of(plane.dtype),
          plane.dtype,
          {cells},
          {kPanelColumns}};
}

void check_values(const Checks& checks, const detail::PackedCodes& packed) {
  const Codes& codes = packed.codes;
  codes.for_each_plane(codes.n, codes.k, [&](const Plane& plane) {
    if (plane.index == kOrder) check_order(checks, codes);
    if (plane.index != kScales && plane.index != kMins) return;
    for (int64_t expert = 0; expert < packed.matrices(); ++expert)
      check_finite(checks, packed.codes_of(expert), plane, packed.experts > 0 ? expert : -1);
  });
}

LutWeights borrow_packed(const Checks& checks, const TensorView& bytes) {
  checks.same_device("packed", bytes.device, "the tensor from weights_tensor()", kOnHost);
  checks.rank("weights", bytes, 1, "[bytes]");
  checks.dense("weights", bytes);
  const int64_t size = bytes.shape[0];
  Header header;
  if (bytes.dtype == DType::uint8 && size >= kLineBytes)
    std::memcpy(&header, bytes.data, sizeof header);
  const auto is = [&](DType dtype) { return header.scale_dtype == static_cast<int32_t>(dtype); };
  const bool known =
      (header.layout == Header::kFormat1 || header.layout == Header::kFormat2) &&
      header.lowest >= -128 && header.lowest <= header.highest && header.highest <= 127 &&
      (header.scale_dtype == Header::kNoScales || is(DType::float32) || is(DType::float16) ||
       is(DType::bfloat16)) &&
      header.subscales <= static_cast<uint8_t>(Subscales::nibbles) && header.experts >= 0 &&
      header.experts <= kMostExperts && (header.experts == 0 || header.has_order == 0);
  checks.require(known,
                 "weights is not a tensor from weights_tensor(), or from a loaded LutLinear, of "
                 "this or an earlier release");
  std::optional<DType> scale_dtype;
  if (header.scale_dtype != Header::kNoScales) scale_dtype = static_cast<DType>(header.scale_dtype);
  WeightFormat format = format_of(header.bits, header.group, scale_dtype);
  format.subscales = static_cast<Subscales>(header.subscales);
  format.has_mins = header.has_mins != 0;
  format.has_zeros = header.has_zeros != 0;
  format.has_order = header.has_order != 0;
  validate(format, header.n, header.k, checks);
  const WeightShape shape{header.experts, header.n, header.k};
  const Offsets offsets = offsets_of(format, shape);
  checks.require(size == offsets.end, "weights has ", size, " bytes, but should have ",
                 offsets.end);
  const auto packed = packed_at(static_cast<const std::byte*>(bytes.data), format, shape, offsets);
  packed->codes.lowest = header.lowest;
  packed->codes.highest = header.highest;
  return LutWeights(packed);
}

LutWeights copy_packed(const Checks& checks, const TensorView& bytes) {
  const int64_t size = borrow_packed(checks, bytes).nbytes();
  const auto owned = std::make_shared<Storage<std::byte>>(size);
  std::memcpy(owned->data(), bytes.data, size);
  const auto packed = std::make_shared<detail::PackedCodes>(
      borrow_packed(checks, {owned->data(), DType::uint8, {size}}).packed());
  packed->owned = owned;

  for (int64_t expert = 0; expert < packed->matrices(); ++expert) {
    const Codes codes = packed->codes_of(expert);
    int64_t widest = (1 << codes.bits) - 1;
    if (!codes.is_even()) {
      const int64_t entries = ceil_div(codes.n, codes.group_n) * codes.groups_along_k()
                              << codes.bits;
      widest = entries == 0 ? 0 : *std::max_element(codes.tables, codes.tables + entries);
    }
    checks.require(widest + codes.lowest <= codes.highest, "a table holds ", widest + codes.lowest,
                   ", but the header says that none exceeds ", codes.highest);
  }
  check_values(checks, *packed);
  return LutWeights(packed);
}

}  // namespace tilery::ops::lut_matmul
