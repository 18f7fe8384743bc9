// Fills the packed form.
#include "ops/lut_matmul/weights/build.hpp"

#include <cstring>
#include <mutex>
#include <numeric>

#include "base/elements.hpp"

namespace tilery::ops::lut_matmul {
namespace {

// Zeros follow the codes, to the end of a grain. Returns every bit that is set in any.
template <int kBits>
uint8_t pack_lines(const uint8_t* from, int64_t depth, uint8_t* to) {
  constexpr int kQuads = 8 / std::gcd(8, kBits);  // The fewest that fill whole lines.
  constexpr int kLines = kQuads * kBits / 8;
  uint32_t seen = 0;
  for (const uint8_t* end = from + depth; from < end; from += kQuads * kQuadDepth) {
    std::array<uint32_t, kLines> words{};
#pragma GCC unroll 8
    for (int quad = 0; quad < kQuads; ++quad) {
      uint32_t field = 0;
      std::memcpy(&field, from + quad * kQuadDepth, sizeof field);
      seen |= field;
      const int line = quad * kBits / 8;
      const int shift = quad * kBits % 8;
      if (shift + kBits > 8) {
        const uint32_t beyond = field & ~(0x01010101U * (0xffU >> shift));
        words[line + 1] |= beyond >> (8 - shift);
        field ^= beyond;
      }
      words[line] |= field << shift;
    }
#pragma GCC unroll 8
    for (int line = 0; line < kLines; ++line, to += kLineBytes)
      std::memcpy(to, &words[line], sizeof(uint32_t));
  }
  return static_cast<uint8_t>(seen | seen >> 8 | seen >> 16 | seen >> 24);
}

template <int kBytes>
void pack_cells(const uint8_t* from, int64_t count, uint8_t* to) {
  for (int64_t cell = 0; cell < count; ++cell)
    std::memcpy(to + cell * kPanelColumns * kBytes, from + cell * kBytes, kBytes);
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

Dims tables_shape(const WeightFormat& format, const WeightShape& shape) {
  Dims found;
  format.for_each_plane(shape.n, shape.k, [&](const Plane& plane) {
    if (plane.index == kTables) found = shape.with_experts(plane.shape);
  });
  return found;
}

void check_tables(const Checks& checks, const WeightFormat& format, const WeightShape& shape,
                  const TensorView& tables) {
  const Dims wanted = tables_shape(format, shape);
  checks.rank("tables", tables, wanted.size(),
              shape.experts > 0 ? "[E, groups along N, groups along K, entries]"
                                : "[groups along N, groups along K, entries]");
  checks.require(tables.shape.back() == wanted.back(), "table has ", tables.shape.back(),
                 " entries, but ", format.bits, "-bit weights need exactly ", wanted.back());
  checks.exactly("tables", tables, DType::int8, wanted);
}

LutTableRange range_of(const Checks& checks, const WeightFormat& format, const WeightShape& shape,
                       const TensorView& tables) {
  if (element_count(tables.shape) == 0) return {0, 0};
  LutTableRange range{127, -128};
  for (int64_t expert = 0; expert < greater(shape.experts, 1); ++expert) {
    for_each_entry(shape.part_of(tables, expert), [&](int8_t entry) {
      range = {lesser(range.lowest, entry), greater(range.highest, entry)};
    });
  }
  if (!format.is_even()) return range;
  checks.require(range.lowest == range.highest, "the experts' tables differ, but ", format.bits,
                 "-bit codes must all start from one value");
  range.highest += (1 << format.bits) - 1;
  checks.require(range.highest <= 127, "tables is ", range.lowest, ", so ", format.bits,
                 "-bit codes would reach ", range.highest, ", but values must fit int8");
  return range;
}

}  // namespace

TensorView repeated_table(const int8_t* table, const WeightFormat& format,
                          const WeightShape& shape) {
  return {table, DType::int8, tables_shape(format, shape),
          shape.experts > 0 ? Dims{0, 0, 0, 1} : Dims{0, 0, 1}};
}

WeightsBuilder::WeightsBuilder(const Checks& checks, const WeightFormat& format,
                               const WeightShape& shape, const TensorView& tables,
                               const Context& context)
    : checks_(checks),
      workers_(context.executor,
               saturating_product(greater(shape.experts, 1), shape.n, shape.k) >> 17) {
  check_tables(checks, format, shape, tables);
  checks.require(shape.experts == 0 || !format.has_order,
                 "order was given, but experts must take their x in its own order");
  packed_ = allocate_packed(format, shape);
  const LutTableRange range = range_of(checks, format, shape, tables);
  write_header(*packed_, range);
  for (int64_t expert = 0; expert < packed_->matrices(); ++expert) {
    auto* to = const_cast<uint8_t*>(packed_->codes_of(expert).tables);
    for_each_entry(shape.part_of(tables, expert),
                   [&](int8_t entry) { *to++ = static_cast<uint8_t>(entry - range.lowest); });
  }
  format.for_each_plane(shape.n, shape.k, [&](const Plane& plane) {
    if (plane.has_cells()) cell_planes_.push_back(plane);
  });
}

void WeightsBuilder::set_order(const TensorView& order) {
  auto* to = const_cast<int32_t*>(packed_->codes.order);
  for (int64_t k = 0; k < packed_->codes.k; ++k) to[k] = static_cast<int32_t>(integer_at(order, k));
}

void WeightsBuilder::pack_column(const Codes& codes, const Column& column) const {
  const auto pack = with_bits(codes.bits, []<int kBits>() { return &pack_lines<kBits>; });
  auto* lines = const_cast<uint8_t*>(codes.lines) + codes.column_offset(column.n);
  const uint8_t* row = column.rows[kCodes];
  if (pack(row, codes.k, lines) >> codes.bits != 0) {
    const uint8_t* large =
        std::find_if(row, row + codes.k, [&](uint8_t code) { return code >> codes.bits != 0; });
    checks_.fail("codes[", column.n, "][", large - row, "] is ", *large, ", but ", codes.bits,
                 "-bit codes must be below ", 1 << codes.bits);
  }
  for (const Plane& plane : cell_planes_) {
    const int64_t bytes = size_of(plane.dtype);
    const auto pack_plane = bytes == 1 ? pack_cells<1> : bytes == 2 ? pack_cells<2> : pack_cells<4>;
    pack_plane(column.rows[plane.index], plane.shape[1],
               static_cast<uint8_t*>(const_cast<void*>(cells_of(codes, plane, column.n).data)));
  }
}

LutWeights WeightsBuilder::build(FunctionRef<void(const Column&)> make) {
  const int64_t n = packed_->codes.n;
  // There may be billions of empty columns.
  const int64_t panels = packed_->codes.k > 0 ? ceil_div(n, kPanelColumns) : 0;
  std::array<int64_t, kOrder> row_offsets{};
  int64_t worker_bytes = round_up(packed_->codes.k, kLineBytes);
  for (const Plane& plane : cell_planes_) {
    row_offsets[plane.index] = worker_bytes;
    worker_bytes += round_up(plane.shape[1] * size_of(plane.dtype), kLineBytes);
  }
  std::vector<uint8_t> buffers(panels > 0 ? workers_.count() * worker_bytes : 0);
  std::mutex mutex;
  int64_t first_failed = kInt64Max;
  std::string message;
  workers_.parallel_for(packed_->matrices() * panels, [&](int64_t panel, int worker) {
    if (const std::scoped_lock lock(mutex); first_failed < panel) return;
    Column column{panel / panels, panel % panels * kPanelColumns, worker, {}};
    for (size_t i = 0; i < row_offsets.size(); ++i)
      column.rows[i] = buffers.data() + worker * worker_bytes + row_offsets[i];
    const Codes codes = packed_->codes_of(column.expert);
    try {
      for (const int64_t end = lesser(column.n + kPanelColumns, n); column.n < end; ++column.n) {
        make(column);
        pack_column(codes, column);
      }
    } catch (const Error& error) {
      const std::scoped_lock lock(mutex);
      if (panel < first_failed) message = error.what();
      first_failed = lesser(first_failed, panel);
    }
  });
  require(message.empty(), message);
  check_values(checks_, *packed_);
  return LutWeights(packed_);
}

}  // namespace tilery::ops::lut_matmul
