// Fills the packed form.
#include "ops/lut_matmul/weights/build.hpp"

#include <cstring>
#include <mutex>

#include "base/elements.hpp"

namespace tilery::ops::lut_matmul {
namespace {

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

template <class Visit>
void for_each_entry(const TensorView& tables, const Visit& visit) {
  if (tables.shape[1] == 0) return;  // There may be billions of empty rows.
  for (int64_t i = 0; i < tables.shape[0]; ++i) {
    for (int64_t j = 0; j < tables.shape[1]; ++j) {
      const int8_t* table = static_cast<const int8_t*>(tables.data) + offset_of(tables, i, j);
      for (int64_t entry = 0; entry < tables.shape[2]; ++entry)
        visit(table[entry * tables.strides[2]]);
    }
  }
}

}  // namespace

TensorView repeated_table(const int8_t* table, const WeightFormat& format, int64_t n, int64_t k) {
  return {table,
          DType::int8,
          {ceil_div(n, format.group_n), ceil_div(k, format.group_k), 1 << format.bits},
          {0, 0, 1}};
}

WeightsBuilder::WeightsBuilder(const Checks& checks, const WeightFormat& format, int64_t n,
                               int64_t k, const TensorView& tables, const Context& context)
    : checks_(checks), workers_(context.executor, saturating_product(n, k) >> 17) {
  checks.rank("tables", tables, 3, "[groups along N, groups along K, entries]");
  checks.require(tables.shape[2] == 1 << format.bits, "table has ", tables.shape[2],
                 " entries, but ", format.bits, "-bit weights need exactly ", 1 << format.bits);
  checks.exactly("tables", tables, DType::int8, repeated_table(nullptr, format, n, k).shape);
  packed_ = allocate_packed({format, n, k});
  int8_t lowest = element_count(tables.shape) > 0 ? 127 : 0;
  int8_t highest = element_count(tables.shape) > 0 ? -128 : 0;
  for_each_entry(tables, [&](int8_t entry) {
    lowest = std::min(lowest, entry);
    highest = std::max(highest, entry);
  });
  write_header(*packed_, {lowest, highest});
  auto* to = const_cast<uint8_t*>(packed_->codes.tables);
  for_each_entry(tables, [&](int8_t entry) { *to++ = static_cast<uint8_t>(entry - lowest); });
}

void WeightsBuilder::pack_column(const Column& column) {
  const Codes& codes = packed_->codes;
  const auto pack = with_bits(codes.bits, []<int kBits>() { return &pack_lines<kBits>; });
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
