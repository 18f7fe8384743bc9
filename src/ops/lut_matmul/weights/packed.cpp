// The packed bytes: their header, and where each plane lies.
#include "ops/lut_matmul/weights/packed.hpp"

#include <cmath>
#include <cstring>

#include "base/elements.hpp"

namespace tilery::ops::lut_matmul {
namespace {

// State dicts hold these bytes. So another layout takes another tag, and copy_packed converts from
// each earlier one; the kernels only ever read the newest.
struct Header {
  static constexpr uint32_t kLayout = 0x314c5554;
  static constexpr int32_t kNoScales = -1;

  uint32_t layout = kLayout;
  int32_t scale_dtype = kNoScales;
  int64_t n = 0;
  int64_t k = 0;
  int64_t bits = 0;
  LutGroup group;
  int32_t lowest = 0;
  int32_t highest = 0;
};
static_assert(sizeof(Header) <= kLineBytes);

// Kernels read codes to the end of a grain, and 16 bytes for any table.
constexpr int64_t kSlackBytes = 3 * kLineBytes;

struct Offsets {
  std::array<int64_t, kPlaneCount> of_plane{};
  int64_t end = kLineBytes;
};

// Planes in panels come first, where they stay aligned.
Offsets offsets_of(const Codes& codes) {
  Offsets offsets;
  for (const bool in_panels : {true, false}) {
    codes.for_each_plane([&](const Plane& plane) {
      if ((plane.run_in_panel > 0) != in_panels) return;
      offsets.of_plane[plane.index] = offsets.end;
      offsets.end = saturating_add(offsets.end, plane.packed_bytes(codes.n, codes.k));
    });
  }
  offsets.end = saturating_add(offsets.end, kSlackBytes);
  return offsets;
}

std::shared_ptr<detail::PackedCodes> packed_at(const std::byte* first, Codes codes,
                                               const Offsets& offsets) {
  codes.lines = reinterpret_cast<const uint8_t*>(first + offsets.of_plane[kCodes]);
  codes.tables = reinterpret_cast<const uint8_t*>(first + offsets.of_plane[kTables]);
  if (codes.has_scales) codes.scales = first + offsets.of_plane[kScales];
  auto packed = std::make_shared<detail::PackedCodes>();
  packed->bytes = {first, static_cast<size_t>(offsets.end)};
  packed->codes = codes;
  return packed;
}

}  // namespace

WeightFormat format_of(int64_t bits, LutGroup group, std::optional<DType> scale_dtype) {
  return {bits, group.n, group.k, scale_dtype.has_value(), scale_dtype.value_or(DType::float32)};
}

void validate(const WeightFormat& format, int64_t n, int64_t k, const Checks& checks) {
  checks.in_range("N", n, 0, kInt32Max);
  checks.in_range("K", k, 0, kInt32Max);
  checks.require(is_known_width(format.bits), "bits is ", format.bits, ", but must be 1, 2 or 4");
  checks.in_range("the group's size along N", format.group_n, 1, kInt64Max);
  checks.in_range("the group's size along K", format.group_k, 1, kInt64Max);
  checks.float_dtype("scales", format.scale_dtype);
}

std::shared_ptr<detail::PackedCodes> allocate_packed(const Codes& codes) {
  const Offsets offsets = offsets_of(codes);
  const auto owned = std::make_shared<Storage<std::byte>>(offsets.end);
  std::memset(owned->data(), 0, owned->size());
  auto packed = packed_at(owned->data(), codes, offsets);
  packed->owned = owned;
  return packed;
}

void write_header(detail::PackedCodes& packed, LutTableRange range) {
  Codes& codes = packed.codes;
  codes.lowest = static_cast<int32_t>(range.lowest);
  codes.highest = static_cast<int32_t>(range.highest);
  const Header header{
      .scale_dtype = codes.has_scales ? static_cast<int32_t>(codes.scale_dtype) : Header::kNoScales,
      .n = codes.n,
      .k = codes.k,
      .bits = codes.bits,
      .group = {codes.group_n, codes.group_k},
      .lowest = codes.lowest,
      .highest = codes.highest};
  std::memcpy(packed.owned->data(), &header, sizeof header);
}

LutWeights borrow_packed(const Checks& checks, const TensorView& bytes) {
  checks.same_device("packed", bytes.device, "the tensor from weights_tensor()", kOnHost);
  checks.rank("weights", bytes, 1, "[bytes]");
  checks.dense("weights", bytes);
  const int64_t size = bytes.shape[0];
  Header header{.layout = 0, .group = {}};
  if (bytes.dtype == DType::uint8 && size >= kLineBytes)
    std::memcpy(&header, bytes.data, sizeof header);
  const auto is = [&](DType dtype) { return header.scale_dtype == static_cast<int32_t>(dtype); };
  const bool known = header.layout == Header::kLayout && header.lowest >= -128 &&
                     header.lowest <= header.highest && header.highest <= 127 &&
                     (header.scale_dtype == Header::kNoScales || is(DType::float32) ||
                      is(DType::float16) || is(DType::bfloat16));
  checks.require(known,
                 "weights is not a tensor from weights_tensor(), or from a loaded LutLinear, of "
                 "this or an earlier release");
  std::optional<DType> scale_dtype;
  if (header.scale_dtype != Header::kNoScales) scale_dtype = static_cast<DType>(header.scale_dtype);
  const Codes codes{format_of(header.bits, header.group, scale_dtype), header.n, header.k,
                    header.lowest, header.highest};
  validate(codes, codes.n, codes.k, checks);
  const Offsets offsets = offsets_of(codes);
  checks.require(size == offsets.end, "weights has ", size, " bytes, but should have ",
                 offsets.end);
  return LutWeights(packed_at(static_cast<const std::byte*>(bytes.data), codes, offsets));
}

LutWeights copy_packed(const Checks& checks, const TensorView& bytes) {
  const int64_t size = borrow_packed(checks, bytes).nbytes();
  const auto owned = std::make_shared<Storage<std::byte>>(size);
  std::memcpy(owned->data(), bytes.data, size);
  const auto packed = std::make_shared<detail::PackedCodes>(
      borrow_packed(checks, {owned->data(), DType::uint8, {size}}).packed());
  packed->owned = owned;

  const Codes& codes = packed->codes;
  const int64_t groups = codes.groups_along_k();
  const int64_t entries = ceil_div(codes.n, codes.group_n) * groups << codes.bits;
  for (const uint8_t entry : std::span(codes.tables, entries)) {
    checks.require(entry + codes.lowest <= codes.highest, "a table holds ", entry + codes.lowest,
                   ", but the header says that none exceeds ", codes.highest);
  }
  if (codes.scales == nullptr || groups == 0) return LutWeights(packed);
  for (int64_t column = 0; column < codes.n; ++column) {
    const TensorView scales = packed->scales_of(column);
    for (int64_t group = 0; group < groups; ++group) {
      const double scale = element_at(scales, group);
      checks.require(std::isfinite(scale), "the scale of row ", column, ", columns ",
                     group * codes.group_k, " on, is ", scale, ", but must be finite");
    }
  }
  return LutWeights(packed);
}

}  // namespace tilery::ops::lut_matmul
