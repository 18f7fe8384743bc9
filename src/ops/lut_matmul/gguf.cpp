// GGUF's block formats that are a fixed table and a scale to a block, and so import without loss.
#include <cstring>

#include "base/elements.hpp"
#include "ops/lut_matmul/problem.hpp"
#include "ops/lut_matmul/weights.hpp"

namespace tilery {
namespace {

struct BlockFormat {
  std::string_view name;
  int64_t bits;
  int64_t weights;  // In a block.
  int64_t bytes;
  int64_t codes_at;
  int64_t scale_at;
  DType scale_dtype;  // bfloat16 stands for a byte of exponent, which it holds exactly.
  std::array<int8_t, 16> table;
};

constexpr std::array<BlockFormat, 4> kBlockFormats{{
    {"Q4_0",
     4,
     32,
     18,
     2,
     0,
     DType::float16,
     {-8, -7, -6, -5, -4, -3, -2, -1, 0, 1, 2, 3, 4, 5, 6, 7}},
    {"IQ4_NL",
     4,
     32,
     18,
     2,
     0,
     DType::float16,
     {-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113}},
    // Twice the values of E2M1, so its scales are halved.
    {"MXFP4",
     4,
     32,
     17,
     1,
     0,
     DType::bfloat16,
     {0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12}},
    {"TQ2_0", 2, 256, 66, 0, 64, DType::float16, {-1, 0, 1, 2}},
}};

// A run of bytes holds its first weights in the lowest bits, the next as many in those above, ...
template <int kBits>
void unpack_block(const uint8_t* from, int64_t weights, uint8_t* to) {
  constexpr int kRun = 64 / kBits;
  for (const uint8_t* end = to + weights; to < end; from += kRun) {
    for (int shift = 0; shift < 8; shift += kBits) {
      for (int i = 0; i < kRun; ++i) *to++ = from[i] >> shift & ((1 << kBits) - 1);
    }
  }
}

uint16_t scale_bits(const BlockFormat& format, const uint8_t* block) {
  const uint8_t* at = block + format.scale_at;
  if (format.scale_dtype == DType::float16) return at[0] | at[1] << 8;
  // 2^(exponent - 128). The byte 255 is NaN in the MX standard.
  return at[0] == 255 ? 0x7fc0 : at[0] < 2 ? 0x20 << at[0] : (at[0] - 1) << 7;
}

}  // namespace

LutWeights lut_from_gguf(const TensorView& blocks, std::string_view type) {
  using namespace ops::lut_matmul;
  constexpr Checks kOwnChecks("lut_from_gguf");
  const auto* format = std::ranges::find(kBlockFormats, type, &BlockFormat::name);
  kOwnChecks.require(format != kBlockFormats.end(), "the type is ", type,
                     ", but must be Q4_0, IQ4_NL, MXFP4 or TQ2_0; for another, dequantise the "
                     "tensor and call lut_quantize");
  kOwnChecks.rank("blocks", blocks, 2, "[N, bytes of a row]");
  kOwnChecks.dtype("blocks", blocks.dtype, {DType::uint8});
  kOwnChecks.dense("blocks", blocks, 1);
  kOwnChecks.require(blocks.shape[1] % format->bytes == 0, "a row has ", blocks.shape[1],
                     " bytes, but a block of ", type, " has ", format->bytes);
  const int64_t count = blocks.shape[1] / format->bytes;
  const LutMatmulProblem shape{.n = blocks.shape[0],
                               .k = count * format->weights,
                               .bits = format->bits,
                               .group = {greater(blocks.shape[0], 1), format->weights}};
  const auto unpack = format->bits == 4 ? unpack_block<4> : unpack_block<2>;
  WeightsBuilder builder(kOwnChecks, shape, repeated_table(format->table.data(), shape),
                         format->scale_dtype);
  return builder.build([&](const WeightsBuilder::Column& column) {
    const auto* block = static_cast<const uint8_t*>(blocks.data) + offset_of(blocks, column.n);
    for (int64_t i = 0; i < count; ++i, block += format->bytes) {
      unpack(block + format->codes_at, format->weights, column.codes + i * format->weights);
      const uint16_t scale = scale_bits(*format, block);
      std::memcpy(column.scales + i * sizeof scale, &scale, sizeof scale);
    }
  });
}

}  // namespace tilery
