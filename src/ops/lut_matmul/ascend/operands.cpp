#include "tilery/ascend_operands.hpp"

#include <bit>
#include <cmath>

#include "base/elements.hpp"
#include "ops/lut_matmul/plan.hpp"
#include "ops/lut_matmul/weights/packed.hpp"

namespace tilery::ascend {
namespace {

using namespace ops::lut_matmul;

constexpr int64_t kTableSlots = 16;
constexpr uint64_t kScaleBits = 0xffffe000;
constexpr int kOffsetShift = 37;
constexpr uint64_t kSignedResultBit = uint64_t{1} << 46;
constexpr uint64_t kReservedBits = uint64_t{0x1f} << 32;

void check_bytes(const Checks& checks, std::string_view name, const TensorView& tensor,
                 int64_t count) {
  checks.dtype(name, tensor.dtype, {DType::uint8, DType::int8});
  checks.view(name, tensor);
  checks.dense(name, tensor);
  checks.require(element_count(tensor.shape) == count, name, " has ", element_count(tensor.shape),
                 " bytes, but these sizes call for ", count);
}

void check_words(const Checks& checks, const TensorView& words, const TensorView& scale) {
  checks.rank("the scale words", words, 1, "[N]");
  checks.dtype("the scale words", words.dtype, {DType::uint64, DType::int64});
  checks.exactly("scale", scale, DType::float32, words.shape);
}

int get_bits(const void* bytes, int64_t element, int64_t bits) {
  return static_cast<const uint8_t*>(bytes)[element * bits / 8] >> element * bits % 8 &
         ((1 << bits) - 1);
}

void set_bits(void* zeroed_bytes, int64_t element, int64_t bits, int value) {
  static_cast<uint8_t*>(zeroed_bytes)[element * bits / 8] |= (value & ((1 << bits) - 1))
                                                             << element * bits % 8;
}

int sign_extended(int value, int64_t bits) {
  return value >= 1 << (bits - 1) ? value - (1 << bits) : value;
}

// Calls visit(n, k, the code's place in the NZ layout).
template <class Visit>
void for_each_code(const Checks& checks, const TensorView& codes, int64_t bits,
                   const TensorView& x2, const Visit& visit) {
  checks.rank("codes", codes, 2, "[N, K]");
  checks.dtype("codes", codes.dtype, {DType::uint8});
  check_bytes(checks, "x2", x2, element_count(nz_shape(codes.shape[0], codes.shape[1], bits)));
  const int64_t strip = ascend_granule(bits);
  for (int64_t n = 0; n < codes.shape[0]; ++n) {
    const int64_t first = n / strip * round_up(codes.shape[1], 16) * strip + n % strip;
    for (int64_t k = 0; k < codes.shape[1]; ++k) visit(n, k, first + k * strip);
  }
}

// Calls visit(the entry's offset in `tables`, its slot's place in x2_table).
template <class Visit>
void for_each_entry(const Checks& checks, const TensorView& tables, int64_t bits,
                    const TensorView& x2_table, const Visit& visit) {
  checks.rank("tables", tables, 3, "[groups along N, groups along K, entries]");
  const int64_t count = tables.shape[0] * tables.shape[1];
  check_bytes(checks, "x2_table", x2_table, count * table_bytes(bits));
  checks.exactly("tables", tables, DType::int8, {tables.shape[0], tables.shape[1], 1 << bits});
  for (int64_t table = 0; table < count; ++table) {
    for (int64_t slot = 0; slot < 1 << bits; ++slot) {
      visit(offset_of(tables, table / tables.shape[1], table % tables.shape[1], slot),
            table * kTableSlots + slot);
    }
  }
}

void clear(const MutableTensorView& bytes) {
  std::fill_n(static_cast<uint8_t*>(bytes.data), element_count(bytes.shape), 0);
}

}  // namespace

Dims nz_shape(int64_t n, int64_t k, int64_t bits) {
  require_plain_width(Checks("ascend"), bits);
  validate({.n = n, .k = k, .bits = bits, .group = {1, 1}}, Checks("ascend"));
  return {ceil_div(n, ascend_granule(bits)), ceil_div(k, 16), 16, ascend_granule(bits) * bits / 8};
}

void pack_codes(const TensorView& codes, int64_t bits, const MutableTensorView& x2) {
  constexpr Checks kOwn("ascend.pack_codes");
  const auto code = [&](int64_t n, int64_t k) {
    return static_cast<const uint8_t*>(codes.data)[offset_of(codes, n, k)];
  };
  for_each_code(kOwn, codes, bits, x2, [&](int64_t n, int64_t k, int64_t) {
    kOwn.require(code(n, k) >> bits == 0, "codes[", n, "][", k, "] is ", code(n, k), ", but ", bits,
                 "-bit codes must be below ", 1 << bits);
  });
  kOwn.writable("x2", x2, {codes});
  clear(x2);
  for_each_code(kOwn, codes, bits, x2, [&](int64_t n, int64_t k, int64_t place) {
    set_bits(x2.data, place, bits, code(n, k));
  });
}

void unpack_codes(const TensorView& x2, int64_t bits, const MutableTensorView& codes) {
  for_each_code(
      Checks("ascend.unpack_codes"), codes, bits, x2, [&](int64_t n, int64_t k, int64_t place) {
        static_cast<uint8_t*>(codes.data)[offset_of(codes, n, k)] = get_bits(x2.data, place, bits);
      });
}

int64_t table_bytes(int64_t bits) {
  require_plain_width(Checks("ascend"), bits);
  return kTableSlots * ascend_weight_bits(bits) / 8;
}

void pack_tables(const TensorView& tables, int64_t bits, const MutableTensorView& x2_table) {
  constexpr Checks kOwn("ascend.pack_tables");
  const auto entry = [&](int64_t offset) { return static_cast<int>(read_element(tables, offset)); };
  for_each_entry(kOwn, tables, bits, x2_table, [&](int64_t offset, int64_t place) {
    kOwn.require(bits == 4 || (entry(offset) >= -8 && entry(offset) <= 7), "table ",
                 place / kTableSlots, " holds ", entry(offset), ", but ", bits,
                 "-bit codes stand for weights from -8 to 7");
  });
  kOwn.writable("x2_table", x2_table, {tables});
  clear(x2_table);
  for_each_entry(kOwn, tables, bits, x2_table, [&](int64_t offset, int64_t place) {
    set_bits(x2_table.data, place, ascend_weight_bits(bits), entry(offset));
  });
}

void unpack_tables(const TensorView& x2_table, int64_t bits, const MutableTensorView& tables) {
  const int64_t width = ascend_weight_bits(bits);
  for_each_entry(
      Checks("ascend.unpack_tables"), tables, bits, x2_table, [&](int64_t offset, int64_t place) {
        write_element(tables, offset, sign_extended(get_bits(x2_table.data, place, width), width));
      });
}

void pack_scales(const TensorView& scale, const std::optional<TensorView>& offset,
                 const MutableTensorView& words) {
  constexpr Checks kOwn("ascend.pack_scales");
  check_words(kOwn, words, scale);
  check_per_column(kOwn, "scale", scale, words.shape[0]);
  if (offset) check_per_column(kOwn, "offset", *offset, words.shape[0]);
  for (int64_t n = 0; n < words.shape[0]; ++n) {
    const auto value = static_cast<float>(element_at(scale, n));
    const auto shift = static_cast<uint64_t>(offset ? rounded_offset(*offset, n) : 0) & 0x1ff;
    static_cast<uint64_t*>(words.data)[offset_of(words, n)] =
        (std::bit_cast<uint32_t>(value) & kScaleBits) | shift << kOffsetShift | kSignedResultBit;
  }
}

void unpack_scales(const TensorView& words, const MutableTensorView& scale,
                   const std::optional<MutableTensorView>& offset) {
  constexpr Checks kOwn("ascend.unpack_scales");
  check_words(kOwn, words, scale);
  if (offset) kOwn.exactly("offset", *offset, DType::int32, words.shape);
  for (int64_t n = 0; n < words.shape[0]; ++n) {
    const uint64_t word = static_cast<const uint64_t*>(words.data)[offset_of(words, n)];
    const auto value = std::bit_cast<float>(static_cast<uint32_t>(word & kScaleBits));
    kOwn.require(std::isfinite(value), "scale word ", n, " holds ", value, ", but must be finite");
    kOwn.require((word & kReservedBits) == 0, "scale word ", n,
                 " sets some of bits 32 to 36, which must be 0");
    kOwn.require(!offset || (word & kSignedResultBit) != 0, "scale word ", n,
                 " lacks bit 46, which an int8 result needs");
    write_element(scale, offset_of(scale, n), value);
    if (offset)
      write_element(*offset, offset_of(*offset, n),
                    sign_extended(static_cast<int>(word >> kOffsetShift & 0x1ff), 9));
  }
}

}  // namespace tilery::ascend
