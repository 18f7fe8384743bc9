#include "ops/lut_matmul/weights/gguf_types.hpp"

#include <cstring>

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

// GGUF's usual packing. A run of kRun bytes holds kRun fields in its lowest bits, the next kRun in
// those above, and so on. The fields become bits kFirstBit and up of the codes.
template <int kBits, int kRun, int kCount, int kFirstBit = 0>
void unpack_runs(const uint8_t* __restrict from, uint8_t* __restrict to) {
  for (int run = 0; run < kCount * kBits / 8; run += kRun) {
#pragma GCC unroll 8
    for (int shift = 0; shift < 8; shift += kBits, to += kRun) {
      for (int i = 0; i < kRun; ++i) {
        const int field = from[run + i] >> shift & ((1 << kBits) - 1);
        to[i] = kFirstBit == 0 ? field : to[i] | field << kFirstBit;
      }
    }
  }
}

void copy_half(const uint8_t* from, uint8_t* to) { std::memcpy(to, from, 2); }

// Q4_1 and Q5_1 add what we take off.
void copy_negated_half(const uint8_t* from, uint8_t* to) {
  to[0] = from[0];
  to[1] = from[1] ^ 0x80;
}

// Bit i of four bytes becomes the fifth bit of code i.
void add_fifth_bits(const uint8_t* from, uint8_t* codes) {
  for (int byte = 0; byte < 4; ++byte, codes += 8) {
    const uint64_t own_bits = from[byte] * 0x0101010101010101U & 0x8040201008040201U;
    uint64_t eight = 0;
    std::memcpy(&eight, codes, sizeof eight);
    eight |= (own_bits + 0x7f7f7f7f7f7f7f7fU) >> 3 & 0x1010101010101010U;
    std::memcpy(codes, &eight, sizeof eight);
  }
}

void unpack_q4_0(const uint8_t* from, const Block& to) {
  copy_half(from, to.scale);
  unpack_runs<4, 16, 32>(from + 2, to.codes);
}

void unpack_q4_1(const uint8_t* from, const Block& to) {
  copy_half(from, to.scale);
  copy_negated_half(from + 2, to.min);
  unpack_runs<4, 16, 32>(from + 4, to.codes);
}

void unpack_q5_0(const uint8_t* from, const Block& to) {
  copy_half(from, to.scale);
  unpack_runs<4, 16, 32>(from + 6, to.codes);
  add_fifth_bits(from + 2, to.codes);
}

void unpack_q5_1(const uint8_t* from, const Block& to) {
  copy_half(from, to.scale);
  copy_negated_half(from + 2, to.min);
  unpack_runs<4, 16, 32>(from + 8, to.codes);
  add_fifth_bits(from + 4, to.codes);
}

void unpack_q8_0(const uint8_t* from, const Block& to) {
  copy_half(from, to.scale);
  std::array<uint8_t, 32> codes{};
  for (size_t i = 0; i < codes.size(); ++i) codes[i] = from[2 + i] ^ 0x80;
  std::memcpy(to.codes, codes.data(), codes.size());
}

// Its scale is a byte of exponent: 2^(byte - 128), which bfloat16 holds exactly. 255 is NaN.
void unpack_mxfp4(const uint8_t* from, const Block& to) {
  const uint16_t scale = from[0] == 255 ? 0x7fc0
                         : from[0] < 2  ? 0x20 << from[0]
                                        : (from[0] - 1) << 7;
  std::memcpy(to.scale, &scale, sizeof scale);
  unpack_runs<4, 16, 32>(from + 1, to.codes);
}

void unpack_tq2_0(const uint8_t* from, const Block& to) {
  unpack_runs<2, 32, 256>(from, to.codes);
  copy_half(from + 64, to.scale);
}

void unpack_q2_k(const uint8_t* from, const Block& to) {
  std::memcpy(to.subscales, from, 16);
  unpack_runs<2, 32, 256>(from + 16, to.codes);
  copy_half(from + 80, to.scale);
  copy_half(from + 82, to.min);
}

void unpack_q3_k(const uint8_t* from, const Block& to) {
  unpack_runs<2, 32, 256>(from + 32, to.codes);
  unpack_runs<1, 32, 256, 2>(from, to.codes);
  unpack_runs<4, 8, 16>(from + 96, to.subscales);
  unpack_runs<2, 4, 16, 4>(from + 104, to.subscales);
  for (uint8_t& subscale : std::span(to.subscales, 16)) subscale -= 32;
  copy_half(from + 108, to.scale);
}

// The first 16 bytes of Q4_K and Q5_K. Of eight 6-bit subscales and zeros, the first four of each
// have a byte. The others have a nibble, and the two bits that such a byte has to spare.
void unpack_k_scales(const uint8_t* from, const Block& to) {
  copy_half(from, to.scale);
  copy_half(from + 2, to.min);
  std::array<uint32_t, 3> words{};
  std::memcpy(words.data(), from + 4, sizeof words);
  for (const int side : {0, 1}) {
    const std::array<uint32_t, 2> eight{
        words[side] & 0x3f3f3f3f,
        (words[2] >> 4 * side & 0x0f0f0f0f) | (words[side] >> 2 & 0x30303030)};
    std::memcpy(side == 0 ? to.subscales : to.zeros, eight.data(), sizeof eight);
  }
}

void unpack_q4_k(const uint8_t* from, const Block& to) {
  unpack_k_scales(from, to);
  unpack_runs<4, 32, 256>(from + 16, to.codes);
}

void unpack_q5_k(const uint8_t* from, const Block& to) {
  unpack_k_scales(from, to);
  unpack_runs<4, 32, 256>(from + 48, to.codes);
  unpack_runs<1, 32, 256, 4>(from + 16, to.codes);
}

void unpack_q6_k(const uint8_t* from, const Block& to) {
  unpack_runs<4, 64, 256>(from, to.codes);
  unpack_runs<2, 32, 256, 4>(from + 128, to.codes);
  std::memcpy(to.subscales, from + 192, 16);
  copy_half(from + 208, to.scale);
}

void unpack_iq4_xs(const uint8_t* from, const Block& to) {
  copy_half(from, to.scale);
  unpack_runs<4, 1, 8>(from + 4, to.subscales);
  unpack_runs<2, 1, 8, 4>(from + 2, to.subscales);
  for (uint8_t& subscale : std::span(to.subscales, 8)) subscale -= 32;
  unpack_runs<4, 16, 256>(from + 8, to.codes);
}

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

template <WeightFormat kFormat, int64_t kBlockByteSubscales,
          void (*kUnpack)(const uint8_t*, const Block&)>
constexpr GgufType type(std::string_view name, std::array<int8_t, 16> table) {
  const auto unpack = [](const uint8_t* from, int64_t count, const WeightsBuilder::Column& column) {
    constexpr int64_t kGroups = kFormat.block_k() / kFormat.group_k;
    const auto rows = column.rows;
    for (int64_t i = 0; i < count; ++i) {
      kUnpack(from + i * kBlockByteSubscales,
              {rows[kCodes] + i * kFormat.block_k(), rows[kScales] + 2 * i,
               rows[kSubscales] + i * kGroups, rows[kMins] + 2 * i, rows[kZeros] + i * kGroups});
    }
  };
  return {name, kFormat, kBlockByteSubscales, unpack, table};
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
    type<groups_of(16, 2, Subscales::nibbles, kWithMins), 84, unpack_q2_k>("Q2_K",
                                                                           counting_from(0)),
    type<groups_of(16, 3, kByteSubscales), 110, unpack_q3_k>("Q3_K", counting_from(-4)),
    type<groups_of(32, 4), 18, unpack_q4_0>("Q4_0", counting_from(-8)),
    type<groups_of(32, 4, {}, kWithMins), 20, unpack_q4_1>("Q4_1", counting_from(0)),
    type<groups_of(32, 4, kByteSubscales, kWithBoth), 144, unpack_q4_k>("Q4_K", counting_from(0)),
    type<groups_of(32, 5), 22, unpack_q5_0>("Q5_0", counting_from(-16)),
    type<groups_of(32, 5, {}, kWithMins), 24, unpack_q5_1>("Q5_1", counting_from(0)),
    type<groups_of(32, 5, kByteSubscales, kWithBoth), 176, unpack_q5_k>("Q5_K", counting_from(0)),
    type<groups_of(16, 6, kByteSubscales), 210, unpack_q6_k>("Q6_K", counting_from(-32)),
    type<groups_of(32, 8), 34, unpack_q8_0>("Q8_0", counting_from(-128)),
    type<groups_of(32, 4), 18, unpack_q4_0>("IQ4_NL", kIq4Levels),
    type<groups_of(32, 4, kByteSubscales), 136, unpack_iq4_xs>("IQ4_XS", kIq4Levels),
    type<groups_of(32, 4, {}, kOnlyScales, DType::bfloat16), 17, unpack_mxfp4>("MXFP4", kFp4Levels),
    type<groups_of(256, 2), 66, unpack_tq2_0>("TQ2_0", counting_from(-1)),
};

}  // namespace

std::span<const GgufType> gguf_types() { return kGgufTypes; }

}  // namespace tilery::ops::lut_matmul
