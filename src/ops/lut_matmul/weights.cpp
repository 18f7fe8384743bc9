// The packed form: laying it out, filling it, and reading it back.
#include "ops/lut_matmul/weights.hpp"

#include <cmath>
#include <cstring>
#include <mutex>

#include "base/elements.hpp"
#include "ops/lut_matmul/problem.hpp"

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

// Kernels read codes to the end of a stride, and 16 bytes for any table.
constexpr int64_t kSlackBytes = 3 * kLineBytes;

// Returns how many bytes there are in all. With no `first`, the pointers are left null.
int64_t lay_out(const Header& header, const std::byte* first, Codes& codes) {
  const bool scaled = header.scale_dtype != Header::kNoScales;
  codes = {.n = header.n,
           .k = header.k,
           .bits = header.bits,
           .group_n = header.group.n,
           .group_k = header.group.k,
           .lowest = header.lowest,
           .highest = header.highest,
           .scale_dtype = scaled ? static_cast<DType>(header.scale_dtype) : DType::float32};
  const int64_t panels = ceil_div(codes.n, kPanelColumns);
  const int64_t groups = codes.groups_along_k();
  const int64_t scales = kLineBytes + panels * codes.panel_bytes();
  const int64_t tables = saturating_add(
      scales, scaled ? saturating_product(panels, groups, kPanelColumns, codes.scale_bytes()) : 0);
  if (first != nullptr) {
    codes.lines = reinterpret_cast<const uint8_t*>(first + kLineBytes);
    codes.scales = scaled ? first + scales : nullptr;
    codes.tables = reinterpret_cast<const uint8_t*>(first + tables);
  }
  const int64_t entries =
      saturating_product(ceil_div(codes.n, codes.group_n), groups, 1 << codes.bits);
  return saturating_add(saturating_add(tables, entries), kSlackBytes);
}

// Returns every bit that is set in any code.
template <int kBits>
uint8_t pack_lines(const uint8_t* from, int64_t depth, uint8_t* to) {
  constexpr int64_t kLineDepth = 32 / kBits;
  uint32_t seen = 0;
  for (int64_t k = 0; k < depth; k += kLineDepth, to += kLineBytes) {
    std::array<uint32_t, kLineDepth / 4> fields{};
    if (k + kLineDepth <= depth) {
      std::memcpy(fields.data(), from + k, kLineDepth);
    } else {
      std::memcpy(fields.data(), from + k, depth - k);
    }
    uint32_t word = 0;
    for (size_t field = 0; field < fields.size(); ++field) {
      word |= fields[field] << field * kBits;
      seen |= fields[field];
    }
    std::memcpy(to, &word, sizeof word);
  }
  return static_cast<uint8_t>(seen | seen >> 8 | seen >> 16 | seen >> 24);
}

// Returns the first that is not finite, or `count`.
template <class Bits>
int64_t pack_scales(const std::byte* from, int64_t count, Bits exponent, std::byte* to) {
  for (int64_t group = 0; group < count; ++group) {
    Bits scale = 0;
    std::memcpy(&scale, from + group * sizeof scale, sizeof scale);
    if ((scale & exponent) == exponent) return group;
    std::memcpy(to + group * kPanelColumns * sizeof scale, &scale, sizeof scale);
  }
  return count;
}

}  // namespace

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
  validate({.n = header.n, .k = header.k, .bits = header.bits, .group = header.group}, checks);
  auto packed = std::make_shared<detail::PackedCodes>();
  const int64_t needed = lay_out(header, nullptr, packed->codes);
  checks.require(size == needed, "weights has ", size, " bytes, but should have ", needed);
  packed->bytes = {static_cast<const std::byte*>(bytes.data), static_cast<size_t>(size)};
  lay_out(header, packed->bytes.data(), packed->codes);
  return LutWeights(std::move(packed));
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

TensorView repeated_table(const int8_t* table, const LutMatmulProblem& shape) {
  return {table,
          DType::int8,
          {ceil_div(shape.n, shape.group.n), ceil_div(shape.k, shape.group.k), 1 << shape.bits},
          {0, 0, 1}};
}

WeightsBuilder::WeightsBuilder(const Checks& checks, const LutMatmulProblem& shape,
                               const TensorView& tables, std::optional<DType> scale_dtype)
    : checks_(checks),
      packed_(std::make_shared<detail::PackedCodes>()),
      workers_(nullptr, saturating_product(shape.n, shape.k) >> 17) {
  validate(shape, checks);
  checks.rank("tables", tables, 3, "[groups along N, groups along K, entries]");
  checks.require(tables.shape[2] == 1 << shape.bits, "table has ", tables.shape[2],
                 " entries, but ", shape.bits, "-bit weights need exactly ", 1 << shape.bits);
  checks.exactly("tables", tables, DType::int8, repeated_table(nullptr, shape).shape);
  Header header{.n = shape.n, .k = shape.k, .bits = shape.bits, .group = shape.group};
  if (scale_dtype) {
    checks.float_dtype("scales", *scale_dtype);
    header.scale_dtype = static_cast<int32_t>(*scale_dtype);
  }
  Codes& codes = packed_->codes;
  packed_->owned = std::make_shared<Storage<std::byte>>(lay_out(header, nullptr, codes));
  Storage<std::byte>& owned = *packed_->owned;
  std::memset(owned.data(), 0, owned.size());
  packed_->bytes = {owned.data(), static_cast<size_t>(owned.size())};
  lay_out(header, owned.data(), codes);
  pack_tables(tables, const_cast<uint8_t*>(codes.tables));
  header.lowest = codes.lowest;
  header.highest = codes.highest;
  std::memcpy(owned.data(), &header, sizeof header);
}

void WeightsBuilder::pack_tables(const TensorView& tables, uint8_t* to) {
  auto* first = reinterpret_cast<int8_t*>(to);
  int8_t* next = first;
  for (int64_t i = 0; i < tables.shape[0]; ++i) {
    for (int64_t j = 0; j < tables.shape[1]; ++j) {
      for (int64_t entry = 0; entry < tables.shape[2]; ++entry) {
        *next++ = static_cast<const int8_t*>(tables.data)[offset_of(tables, i, j, entry)];
      }
    }
  }
  if (next == first) return;
  Codes& codes = packed_->codes;
  const auto [lowest, highest] = std::minmax_element(first, next);
  codes.lowest = int32_t{*lowest};
  codes.highest = int32_t{*highest};
  for (uint8_t& entry : std::span(to, next - first)) entry -= codes.lowest;
}

void WeightsBuilder::pack_column(const Column& column) {
  const Codes& codes = packed_->codes;
  const auto pack = codes.bits == 4   ? pack_lines<4>
                    : codes.bits == 2 ? pack_lines<2>
                                      : pack_lines<1>;
  auto* lines = const_cast<uint8_t*>(codes.lines) + codes.column_offset(column.n);
  if (pack(column.codes, codes.k, lines) >> codes.bits != 0) {
    const uint8_t* large = std::find_if(column.codes, column.codes + codes.k,
                                        [&](uint8_t code) { return code >> codes.bits != 0; });
    checks_.fail("codes[", column.n, "][", large - column.codes, "] is ", *large, ", but ",
                 codes.bits, "-bit codes must be below ", 1 << codes.bits);
  }
  if (codes.scales == nullptr) return;
  auto* to = const_cast<std::byte*>(codes.scales) + codes.scale_offset(column.n, 0);
  const int64_t groups = codes.groups_along_k();
  const DType dtype = codes.scale_dtype;
  const int64_t bad = dtype == DType::float32
                          ? pack_scales<uint32_t>(column.scales, groups, 0x7f800000, to)
                          : pack_scales<uint16_t>(column.scales, groups,
                                                  dtype == DType::float16 ? 0x7c00 : 0x7f80, to);
  if (bad == groups) return;
  checks_.fail("the scale of row ", column.n, ", columns ", bad * codes.group_k, " on, is ",
               read_element({column.scales, dtype, {groups}}, bad), ", but must be finite");
}

LutWeights WeightsBuilder::build(FunctionRef<void(const Column&)> make) {
  const Codes& codes = packed_->codes;
  if (codes.k == 0) return LutWeights(packed_);  // There may be billions of empty columns.
  const int64_t code_bytes = round_up(codes.k, kLineBytes);
  const int64_t worker_bytes = code_bytes + round_up(4 * codes.groups_along_k(), kLineBytes);
  Storage<std::byte> buffers(codes.n > 0 ? workers_.count() * worker_bytes : 0);
  std::mutex mutex;
  int64_t first_failed = kInt64Max;
  std::string message;
  workers_.parallel_for(ceil_div(codes.n, kPanelColumns), [&](int64_t panel, int worker) {
    if (const std::scoped_lock lock(mutex); first_failed < panel) return;
    std::byte* buffer = buffers.data() + worker * worker_bytes;
    Column column{panel * kPanelColumns, reinterpret_cast<uint8_t*>(buffer), buffer + code_bytes,
                  worker};
    try {
      for (const int64_t end = lesser(column.n + kPanelColumns, codes.n); column.n < end;
           ++column.n) {
        make(column);
        pack_column(column);
      }
    } catch (const Error& error) {
      const std::scoped_lock lock(mutex);
      if (panel < first_failed) message = error.what();
      first_failed = lesser(first_failed, panel);
    }
  });
  require(message.empty(), message);
  return LutWeights(packed_);
}

}  // namespace tilery::ops::lut_matmul

namespace tilery {

void detail::PackedCodes::read_codes(int64_t column, Range depth, uint8_t* to) const {
  const uint8_t* lines = codes.lines + codes.column_offset(column);
  const int64_t bits = codes.bits;
  for (int64_t k = depth.begin; k < depth.end; ++k) {
    const int64_t bit = (k >> 2) * bits;
    *to++ = lines[(bit >> 3) * kLineBytes + (k & 3)] >> (bit & 7) & ((1 << bits) - 1);
  }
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
  for (int64_t column = 0; column < n(); ++column) packed_->dequantize(column, row_of(out, column));
}

}  // namespace tilery
