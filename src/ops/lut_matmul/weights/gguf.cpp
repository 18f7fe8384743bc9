// GGUF's block formats that are a fixed table and a scale to a block, and so import without loss.
#include <cstring>

#include "base/elements.hpp"
#include "ops/lut_matmul/weights/build.hpp"

namespace tilery::ops::lut_matmul {
namespace {

// A run of bytes holds its first weights in the lowest bits, the next as many in those above, ...
template <int kBits>
void unpack_runs(const uint8_t* from, int64_t weights, uint8_t* to) {
  constexpr int kRun = 64 / kBits;
  for (const uint8_t* end = to + weights; to < end; from += kRun) {
    for (int shift = 0; shift < 8; shift += kBits) {
      for (int i = 0; i < kRun; ++i) *to++ = from[i] >> shift & ((1 << kBits) - 1);
    }
  }
}

uint16_t half_at(const uint8_t* at) { return at[0] | at[1] << 8; }

// Each of these writes a block's codes, and returns the bits of its scale.
uint16_t unpack_nibbles(const uint8_t* block, uint8_t* codes) {
  unpack_runs<4>(block + 2, 32, codes);
  return half_at(block);
}

// Its scale is a byte of exponent: 2^(byte - 128), which bfloat16 holds exactly. 255 is NaN.
uint16_t unpack_mxfp4(const uint8_t* block, uint8_t* codes) {
  unpack_runs<4>(block + 1, 32, codes);
  return block[0] == 255 ? 0x7fc0 : block[0] < 2 ? 0x20 << block[0] : (block[0] - 1) << 7;
}

uint16_t unpack_ternary(const uint8_t* block, uint8_t* codes) {
  unpack_runs<2>(block, 256, codes);
  return half_at(block + 64);
}

// A block is one group, and one table serves the whole matrix.
constexpr WeightFormat blocks_of(int64_t weights, int64_t bits, DType scale_dtype) {
  return {.bits = bits, .group_k = weights, .has_scales = true, .scale_dtype = scale_dtype};
}

struct GgufType {
  std::string_view name;
  WeightFormat format;
  int64_t block_bytes;
  uint16_t (*unpack)(const uint8_t* block, uint8_t* codes);
  std::array<int8_t, 16> table;
};

constexpr std::array<int8_t, 16> kEvenLevels{-8, -7, -6, -5, -4, -3, -2, -1,
                                             0,  1,  2,  3,  4,  5,  6,  7};
constexpr std::array<int8_t, 16> kIq4Levels{-127, -104, -83, -65, -49, -35, -22, -10,
                                            1,    13,   25,  38,  53,  69,  89,  113};
// Twice the values of E2M1, so the scales are halved.
constexpr std::array<int8_t, 16> kFp4Levels{0, 1,  2,  3,  4,  6,  8,  12,
                                            0, -1, -2, -3, -4, -6, -8, -12};

constexpr auto kGgufTypes = std::to_array<GgufType>({
    {"Q4_0", blocks_of(32, 4, DType::float16), 18, unpack_nibbles, kEvenLevels},
    {"IQ4_NL", blocks_of(32, 4, DType::float16), 18, unpack_nibbles, kIq4Levels},
    {"MXFP4", blocks_of(32, 4, DType::bfloat16), 17, unpack_mxfp4, kFp4Levels},
    {"TQ2_0", blocks_of(256, 2, DType::float16), 66, unpack_ternary, {-1, 0, 1, 2}},
});

const GgufType& gguf_type_named(std::string_view name, const Checks& checks) {
  std::vector<std::string> names;
  for (const GgufType& type : kGgufTypes) {
    if (type.name == name) return type;
    names.emplace_back(type.name);
  }
  checks.fail("the type is ", name, ", but must be ", one_of(names),
              "; for another, dequantise the tensor and call lut_quantize");
}

}  // namespace
}  // namespace tilery::ops::lut_matmul

tilery::LutWeights tilery::lut_from_gguf(const TensorView& blocks, std::string_view type,
                                         const Context& context) {
  using namespace ops::lut_matmul;
  constexpr Checks kOwnChecks("lut_from_gguf");
  const GgufType& own = gguf_type_named(type, kOwnChecks);
  kOwnChecks.rank("blocks", blocks, 2, "[N, bytes of a row]");
  kOwnChecks.dtype("blocks", blocks.dtype, {DType::uint8});
  kOwnChecks.dense("blocks", blocks, 1);
  kOwnChecks.require(blocks.shape[1] % own.block_bytes == 0, "a row has ", blocks.shape[1],
                     " bytes, but a block of ", type, " has ", own.block_bytes);
  const int64_t count = blocks.shape[1] / own.block_bytes;
  const int64_t n = blocks.shape[0];
  const int64_t k = saturating_product(count, own.format.group_k);
  WeightFormat format = own.format;
  format.group_n = greater(n, 1);
  validate(format, n, k, kOwnChecks);
  WeightsBuilder builder(kOwnChecks, format, n, k, repeated_table(own.table.data(), format, n, k),
                         context);
  return builder.build([&](const WeightsBuilder::Column& column) {
    const auto* block = static_cast<const uint8_t*>(blocks.data) + offset_of(blocks, column.n);
    for (int64_t i = 0; i < count; ++i, block += own.block_bytes) {
      const uint16_t scale = own.unpack(block, column.codes + i * format.group_k);
      std::memcpy(column.scales + i * sizeof scale, &scale, sizeof scale);
    }
  });
}
