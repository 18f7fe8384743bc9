// Packing codes and tables, and reading them back.
#include "ops/lut_matmul/weights.hpp"

#include <atomic>
#include <cstring>

#include "base/elements.hpp"
#include "base/parallel.hpp"
#include "ops/lut_matmul/problem.hpp"

namespace tilery {
namespace {

using namespace ops::lut_matmul;

constexpr Checks kPackChecks("lut_pack");

void check_operands(const TensorView& codes, const TensorView& tables, int64_t bits,
                    LutGroup group) {
  kPackChecks.rank("codes", codes, 2, "[N, K]");
  kPackChecks.dtype("codes", codes.dtype, {DType::uint8});
  validate({.n = codes.shape[0], .k = codes.shape[1], .bits = bits, .group = group}, kPackChecks);
  kPackChecks.rank("tables", tables, 3, "[groups along N, groups along K, entries]");
  kPackChecks.require(tables.shape[2] == 1 << bits, "table has ", tables.shape[2], " entries, but ",
                      bits, "-bit weights need exactly ", 1 << bits);
  kPackChecks.exactly(
      "tables", tables, DType::int8,
      {ceil_div(codes.shape[0], group.n), ceil_div(codes.shape[1], group.k), 1 << bits});
}

void pack_tables(const TensorView& tables, detail::PackedCodes& packed) {
  const int64_t entries = element_count(tables.shape);
  packed.tables = Storage<uint8_t>(entries + kTableLoadBytes);
  auto* first = reinterpret_cast<int8_t*>(packed.tables.data());
  int8_t* next = first;
  for (int64_t i = 0; i < tables.shape[0]; ++i) {
    for (int64_t j = 0; j < tables.shape[1]; ++j) {
      for (int64_t entry = 0; entry < tables.shape[2]; ++entry) {
        *next++ = static_cast<const int8_t*>(tables.data)[offset_of(tables, i, j, entry)];
      }
    }
  }
  std::memset(next, 0, kTableLoadBytes);
  if (entries == 0) return;
  const auto [lowest, highest] = std::minmax_element(first, next);
  packed.codes.lowest = int32_t{*lowest};
  packed.codes.highest = int32_t{*highest};
  for (int64_t i = 0; i < entries; ++i) packed.tables[i] -= packed.codes.lowest;
}

// Returns every bit that is set in any code.
template <int kBits>
uint8_t pack_column(const uint8_t* from, int64_t stride, int64_t depth, uint8_t* to) {
  constexpr int64_t kLineDepth = 32 / kBits;
  uint32_t seen = 0;
  for (int64_t k = 0; k < depth; k += kLineDepth, to += kLineBytes) {
    std::array<uint32_t, kLineDepth / 4> fields{};
    if (stride == 1 && k + kLineDepth <= depth) {
      std::memcpy(fields.data(), from + k, kLineDepth);
    } else {
      for (int64_t i = 0; i < lesser(kLineDepth, depth - k); ++i) {
        fields[i / 4] |= uint32_t{from[(k + i) * stride]} << i % 4 * 8;
      }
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

[[noreturn]] void refuse_first_large_code(const TensorView& codes, int64_t bits) {
  for (int64_t i = 0; i < element_count(codes.shape); ++i) {
    const int64_t n = i / codes.shape[1];
    const int64_t k = i % codes.shape[1];
    const int code = static_cast<const uint8_t*>(codes.data)[offset_of(codes, n, k)];
    kPackChecks.require(code >> bits == 0, "codes[", n, "][", k, "] is ", code, ", but ", bits,
                        "-bit codes must be below ", 1 << bits);
  }
  kPackChecks.fail("codes changed while they were being packed");
}

void pack_codes(const TensorView& codes, detail::PackedCodes& packed) {
  const Codes& layout = packed.codes;
  const int64_t panels = ceil_div(layout.n, kPanelColumns);
  packed.lines = Storage<uint8_t>(panels * layout.panel_bytes());
  const auto pack = layout.bits == 4   ? pack_column<4>
                    : layout.bits == 2 ? pack_column<2>
                                       : pack_column<1>;
  std::atomic<uint8_t> seen = 0;
  const Workers workers(nullptr, packed.lines.size() >> 18);
  workers.parallel_for(panels, [&](int64_t panel, int) {
    const Range columns =
        Range{0, layout.n}.intersect({panel * kPanelColumns, (panel + 1) * kPanelColumns});
    if (columns.size() < kPanelColumns) {
      std::memset(packed.lines.data() + panel * layout.panel_bytes(), 0, layout.panel_bytes());
    }
    for (int64_t n = columns.begin; n < columns.end; ++n) {
      seen |= pack(static_cast<const uint8_t*>(codes.data) + n * codes.strides[0], codes.strides[1],
                   layout.k, packed.lines.data() + layout.column_offset(n));
    }
  });
  if (seen >> layout.bits != 0) refuse_first_large_code(codes, layout.bits);
}

}  // namespace

LutWeights lut_pack(const TensorView& codes, const TensorView& tables, int64_t bits,
                    LutGroup group) {
  check_operands(codes, tables, bits, group);
  auto packed = std::make_shared<detail::PackedCodes>();
  packed->codes = {.n = codes.shape[0],
                   .k = codes.shape[1],
                   .bits = bits,
                   .group_n = group.n,
                   .group_k = group.k};
  pack_tables(tables, *packed);
  pack_codes(codes, *packed);
  packed->codes.lines = packed->lines.data();
  packed->codes.tables = packed->tables.data();
  return LutWeights(std::move(packed));
}

void detail::PackedCodes::decode(int64_t column, Range depth, int8_t* weights) const {
  const uint8_t* bytes = codes.lines + codes.column_offset(column);
  for (int64_t k = depth.begin; k < depth.end;) {
    const int64_t group = k / codes.group_k;
    const uint8_t* table = codes.first_table(column) + (group << codes.bits);
    for (const int64_t end = lesser((group + 1) * codes.group_k, depth.end); k < end; ++k) {
      const int64_t bit = k / 4 * codes.bits;
      const int code = bytes[bit / 8 * kLineBytes + k % 4] >> bit % 8 & ((1 << codes.bits) - 1);
      *weights++ = static_cast<int8_t>(table[code] + codes.lowest);
    }
  }
}

LutWeights::LutWeights(std::shared_ptr<const detail::PackedCodes> packed)
    : packed_(std::move(packed)) {
  require(packed_ != nullptr, "LutWeights: make them with lut_pack");
}

int64_t LutWeights::n() const { return packed_->codes.n; }
int64_t LutWeights::k() const { return packed_->codes.k; }
int64_t LutWeights::bits() const { return packed_->codes.bits; }
LutGroup LutWeights::group() const { return {packed_->codes.group_n, packed_->codes.group_k}; }
int64_t LutWeights::nbytes() const { return packed_->lines.size() + packed_->tables.size(); }

void LutWeights::dequantize(const MutableTensorView& out) const {
  constexpr Checks kOwnChecks("dequantize");
  kOwnChecks.dtype("out", out.dtype,
                   {DType::int8, DType::float16, DType::bfloat16, DType::float32, DType::float64});
  kOwnChecks.exactly("out", out, out.dtype, {n(), k()});
  kOwnChecks.writable("out", out, {});
  std::array<int8_t, 1024> weights{};
  for (int64_t column = 0; column < n(); ++column) {
    for (int64_t first = 0; first < k(); first += std::ssize(weights)) {
      const Range depth{first, lesser(first + std::ssize(weights), k())};
      packed_->decode(column, depth, weights.data());
      for (int64_t i = 0; i < depth.size(); ++i) {
        write_element(out, offset_of(out, column, first + i), weights[i]);
      }
    }
  }
}

}  // namespace tilery
