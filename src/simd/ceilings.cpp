#include "simd/ceilings.hpp"

#include "simd/gemm.hpp"

namespace tilery {

using namespace TILERY_ISA;

namespace {

// More independent sums than latency times ports, on any CPU so far.
constexpr int kChains = kRegisters == 32 ? 20 : 12;

template <class V, class Step>
double multiply_rounds(int64_t rounds, V a, V b, int products_per_lane, const Step& step) {
  V sums[kChains] = {};
  for (int64_t round = 0; round < rounds; ++round) {
    TILERY_UNROLL
    for (int i = 0; i < kChains; ++i) {
      keep_in_register(a);  // Or the compiler would work out each product only once.
      V sum = step(a, b, sums[i]);
      keep_in_register(sum);
      sums[i] = sum;
    }
  }
  return 2.0 * static_cast<double>(rounds) * kChains * kLanes * products_per_lane;
}

template <bool kPairs>
double float_rounds(int64_t rounds) {
  return multiply_rounds(rounds, splat<F32>(0.731F), splat<F32>(1.37e-3F), kPairs ? 2 : 1,
                         [](F32 a, F32 b, F32 sums) { return multiply_words<kPairs>(a, b, sums); });
}

// As the kernels do it, with their operands arranged beforehand.
TILERY_INLINE U32 multiply_bytes(U32 sums, U8 a, U8 b) {
#if defined(TILERY_NEON) && defined(__ARM_FEATURE_MATMUL_INT8)
  return dot_blocks(sums, a, b);
#elif defined(TILERY_NEON) && !defined(__ARM_FEATURE_DOTPROD)
  return dot_dealt_bytes<true>(sums, a, b);
#else
  return dot_bytes(sums, a, b);
#endif
}

double float32(int64_t rounds) { return float_rounds<false>(rounds); }

double bfloat16(int64_t rounds) { return float_rounds<kHasPairDot>(rounds); }

double int8(int64_t rounds) {
  return multiply_rounds(
      rounds, U32{} + 0x1b375a73, U32{} + 0x9d2cf164, kHasBlockDot ? 8 : 4,
      [](U32 a, U32 b, U32 sums) { return multiply_bytes(sums, bits_as<U8>(a), bits_as<U8>(b)); });
}

// Four streams and a prefetch: one plain stream leaves some CPUs short of their bandwidth.
void read(const std::byte* data, int64_t bytes) {
  constexpr int kStreams = 4;
  const int64_t length = bytes / kStreams;
  U32 seen{};
  for (int64_t line = 0; line < length; line += kLineBytes) {
    TILERY_UNROLL
    for (int stream = 0; stream < kStreams; ++stream) {
      const std::byte* from = data + stream * length + line;
      prefetch(from + 2048, kLineBytes);
      for (int at = 0; at < kLineBytes; at += kVectorBytes) seen ^= load<U32>(from + at);
    }
  }
  keep_in_register(seen);
}

void write(std::byte* data, int64_t bytes, bool streaming) {
  U8 pattern = bits_as<U8>(lane_numbers() * 0x01234567);
  keep_in_register(pattern);
  for (int64_t at = 0; at < bytes; at += kVectorBytes) {
    if (streaming) {
      stream(data + at, pattern);
    } else {
      __builtin_prefetch(data + at + 2048, 1);
      store(data + at, pattern);
    }
  }
  finish_streaming();
}

void copy(std::byte* to, const std::byte* from, int64_t bytes, bool streaming) {
  for (int64_t at = 0; at < bytes; at += kVectorBytes) {
    prefetch(from + at + 2048, 1);
    if (streaming) {
      stream(to + at, load<U8>(from + at));
    } else {
      __builtin_prefetch(to + at + 2048, 1);
      store(to + at, load<U8>(from + at));
    }
  }
  finish_streaming();
}

constexpr CeilingEntries kEntries{float32, bfloat16, int8, read, write, copy};

}  // namespace

template <>
const CeilingEntries& entries_in<CeilingEntries, TILERY_ISA::kIsa>() {
  return kEntries;
}

}  // namespace tilery
