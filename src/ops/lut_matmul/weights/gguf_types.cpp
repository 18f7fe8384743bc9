#include "ops/lut_matmul/weights/gguf_types.hpp"

#include "ops/lut_matmul/weights/gguf_fields.hpp"

namespace tilery::ops::lut_matmul {
namespace {

// Where one block goes, in each of a column's rows.
struct Block {
  uint8_t* codes;
  uint8_t* scale;
  uint8_t* subscales;
  uint8_t* min;
  uint8_t* zeros;
};

constexpr auto kQ40 = []<class Do>(Do, typename Do::File file, const Block& own) {
  Do::template bytes<2>(file, own.scale);
  Do::template runs<4, 16, 32>(file + 2, own.codes);
};

// This and Q5_1 add what we take off, so the min's sign is flipped.
constexpr auto kQ41 = []<class Do>(Do, typename Do::File file, const Block& own) {
  Do::template bytes<2>(file, own.scale);
  Do::template bytes<1>(file + 2, own.min);
  Do::template bytes<1, 0x80>(file + 3, own.min + 1);
  Do::template runs<4, 16, 32>(file + 4, own.codes);
};

constexpr auto kQ50 = []<class Do>(Do, typename Do::File file, const Block& own) {
  Do::template bytes<2>(file, own.scale);
  Do::template runs<4, 16, 32>(file + 6, own.codes);
  Do::fifth_bits(file + 2, own.codes);
};

constexpr auto kQ51 = []<class Do>(Do, typename Do::File file, const Block& own) {
  Do::template bytes<2>(file, own.scale);
  Do::template bytes<1>(file + 2, own.min);
  Do::template bytes<1, 0x80>(file + 3, own.min + 1);
  Do::template runs<4, 16, 32>(file + 8, own.codes);
  Do::fifth_bits(file + 4, own.codes);
};

constexpr auto kQ80 = []<class Do>(Do, typename Do::File file, const Block& own) {
  Do::template bytes<2>(file, own.scale);
  Do::template bytes<32, 0x80>(file + 2, own.codes);
};

constexpr auto kMxfp4 = []<class Do>(Do, typename Do::File file, const Block& own) {
  Do::exponent(file, own.scale);
  Do::template runs<4, 16, 32>(file + 1, own.codes);
};

constexpr auto kTq20 = []<class Do>(Do, typename Do::File file, const Block& own) {
  Do::template runs<2, 32, 256>(file, own.codes);
  Do::template bytes<2>(file + 64, own.scale);
};

constexpr auto kQ2K = []<class Do>(Do, typename Do::File file, const Block& own) {
  Do::template bytes<16>(file, own.subscales);
  Do::template runs<2, 32, 256>(file + 16, own.codes);
  Do::template bytes<2>(file + 80, own.scale);
  Do::template bytes<2>(file + 82, own.min);
};

constexpr auto kQ3K = []<class Do>(Do, typename Do::File file, const Block& own) {
  Do::template runs<2, 32, 256>(file + 32, own.codes);
  Do::template runs<1, 32, 256, 2>(file, own.codes);
  Do::less_32({own.subscales, 16}, [&] {
    Do::template runs<4, 8, 16>(file + 96, own.subscales);
    Do::template runs<2, 4, 16, 4>(file + 104, own.subscales);
  });
  Do::template bytes<2>(file + 108, own.scale);
};

constexpr auto kQ4K = []<class Do>(Do, typename Do::File file, const Block& own) {
  Do::template bytes<2>(file, own.scale);
  Do::template bytes<2>(file + 2, own.min);
  Do::six_bit_pairs(file + 4, own.subscales, own.zeros);
  Do::template runs<4, 32, 256>(file + 16, own.codes);
};

constexpr auto kQ5K = []<class Do>(Do, typename Do::File file, const Block& own) {
  Do::template bytes<2>(file, own.scale);
  Do::template bytes<2>(file + 2, own.min);
  Do::six_bit_pairs(file + 4, own.subscales, own.zeros);
  Do::template runs<4, 32, 256>(file + 48, own.codes);
  Do::template runs<1, 32, 256, 4>(file + 16, own.codes);
};

constexpr auto kQ6K = []<class Do>(Do, typename Do::File file, const Block& own) {
  Do::template runs<4, 64, 256>(file, own.codes);
  Do::template runs<2, 32, 256, 4>(file + 128, own.codes);
  Do::template bytes<16>(file + 192, own.subscales);
  Do::template bytes<2>(file + 208, own.scale);
};

constexpr auto kIq4Xs = []<class Do>(Do, typename Do::File file, const Block& own) {
  Do::template bytes<2>(file, own.scale);
  Do::less_32({own.subscales, 8}, [&] {
    Do::template runs<4, 1, 8>(file + 4, own.subscales);
    Do::template runs<2, 1, 8, 4>(file + 2, own.subscales);
  });
  Do::template runs<4, 16, 256>(file + 8, own.codes);
};

enum Has : uint8_t { kOnlyScales = 0, kWithMins = 1, kWithZeros = 2 };

constexpr WeightFormat groups_of(int64_t weights, int64_t bits, Subscales subscales = {},
                                 int has = kOnlyScales, DType scale_dtype = DType::float16) {
  return {.bits = bits,
          .group_k = weights,
          .has_scales = true,
          .scale_dtype = scale_dtype,
          .subscales = subscales,
          .has_mins = (has & kWithMins) != 0,
          .has_zeros = (has & kWithZeros) != 0};
}

template <WeightFormat kFormat, int64_t kBlockBytes, class Layout, class Do>
void move_blocks(typename Do::File file, int64_t count, const ColumnRows& column) {
  constexpr int64_t kGroups = kFormat.block_k() / kFormat.group_k;
  const ColumnRows rows = column;  // The bytes that are written might be these, for all g++ knows.
  for (int64_t i = 0; i < count; ++i) {
    Layout{}(Do{}, file + i * kBlockBytes,
             {rows[kCodes] + i * kFormat.block_k(), rows[kScales] + 2 * i,
              rows[kSubscales] + i * kGroups, rows[kMins] + 2 * i, rows[kZeros] + i * kGroups});
  }
}

template <WeightFormat kFormat, int64_t kBlockBytes, class Layout>
constexpr GgufType type(std::string_view name, Layout /*layout*/, std::array<int8_t, 16> table) {
  return {name,
          kFormat,
          kBlockBytes,
          move_blocks<kFormat, kBlockBytes, Layout, FromFile>,
          move_blocks<kFormat, kBlockBytes, Layout, ToFile>,
          table};
}

constexpr std::array<int8_t, 16> counting_from(int first) {
  std::array<int8_t, 16> table{};
  for (int8_t& entry : table) entry = static_cast<int8_t>(first++);
  return table;
}

constexpr std::array<int8_t, 16> kIq4Levels{-127, -104, -83, -65, -49, -35, -22, -10,
                                            1,    13,   25,  38,  53,  69,  89,  113};
// Twice the values of E2M1, so the scales are halved.
constexpr std::array<int8_t, 16> kFp4Levels{0, 1,  2,  3,  4,  6,  8,  12,
                                            0, -1, -2, -3, -4, -6, -8, -12};

constexpr Subscales kByteSubscales = Subscales::bytes;
constexpr int kWithBoth = kWithMins | kWithZeros;

constexpr std::array kGgufTypes{
    type<groups_of(16, 2, Subscales::nibbles, kWithMins), 84>("Q2_K", kQ2K, counting_from(0)),
    type<groups_of(16, 3, kByteSubscales), 110>("Q3_K", kQ3K, counting_from(-4)),
    type<groups_of(32, 4), 18>("Q4_0", kQ40, counting_from(-8)),
    type<groups_of(32, 4, {}, kWithMins), 20>("Q4_1", kQ41, counting_from(0)),
    type<groups_of(32, 4, kByteSubscales, kWithBoth), 144>("Q4_K", kQ4K, counting_from(0)),
    type<groups_of(32, 5), 22>("Q5_0", kQ50, counting_from(-16)),
    type<groups_of(32, 5, {}, kWithMins), 24>("Q5_1", kQ51, counting_from(0)),
    type<groups_of(32, 5, kByteSubscales, kWithBoth), 176>("Q5_K", kQ5K, counting_from(0)),
    type<groups_of(16, 6, kByteSubscales), 210>("Q6_K", kQ6K, counting_from(-32)),
    type<groups_of(32, 8), 34>("Q8_0", kQ80, counting_from(-128)),
    type<groups_of(32, 4), 18>("IQ4_NL", kQ40, kIq4Levels),
    type<groups_of(32, 4, kByteSubscales), 136>("IQ4_XS", kIq4Xs, kIq4Levels),
    type<groups_of(32, 4, {}, kOnlyScales, DType::bfloat16), 17>("MXFP4", kMxfp4, kFp4Levels),
    type<groups_of(256, 2), 66>("TQ2_0", kTq20, counting_from(-1)),
};

}  // namespace

std::span<const GgufType> gguf_types() { return kGgufTypes; }

}  // namespace tilery::ops::lut_matmul
