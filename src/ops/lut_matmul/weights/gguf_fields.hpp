// The ways in which GGUF's blocks hold their fields. A type's layout is written once, in these
// words, and is then run by FromFile or by ToFile.
#pragma once

#include <array>
#include <cstdint>
#include <cstring>
#include <span>

namespace tilery::ops::lut_matmul {

struct FromFile {
  using File = const uint8_t*;

  // The usual packing. A run of kRun bytes holds kRun fields in its lowest bits, the next kRun in
  // those above, and so on. The fields are bits kFirstBit and up of their bytes in `own`.
  template <int kBits, int kRun, int kCount, int kFirstBit = 0>
  static void runs(const uint8_t* __restrict file, uint8_t* __restrict own) {
    for (int run = 0; run < kCount * kBits / 8; run += kRun) {
#pragma GCC unroll 8
      for (int shift = 0; shift < 8; shift += kBits, own += kRun) {
        for (int i = 0; i < kRun; ++i) {
          const int field = file[run + i] >> shift & ((1 << kBits) - 1);
          own[i] = kFirstBit == 0 ? field : own[i] | field << kFirstBit;
        }
      }
    }
  }

  // Whole bytes, with the bits of kFlipped inverted.
  template <int kCount, uint8_t kFlipped = 0>
  static void bytes(const uint8_t* __restrict file, uint8_t* __restrict own) {
    for (int i = 0; i < kCount; ++i) own[i] = file[i] ^ kFlipped;
  }

  // runs<1, 1, 32, 4>, eight at a time.
  static void fifth_bits(File file, uint8_t* codes) {
    for (int byte = 0; byte < 4; ++byte, codes += 8) {
      const uint64_t own_bits = file[byte] * 0x0101010101010101U & 0x8040201008040201U;
      uint64_t eight = 0;
      std::memcpy(&eight, codes, sizeof eight);
      eight |= (own_bits + 0x7f7f7f7f7f7f7f7fU) >> 3 & 0x1010101010101010U;
      std::memcpy(codes, &eight, sizeof eight);
    }
  }

  // move() takes signed subscales that the file holds with 32 added.
  template <class Move>
  static void less_32(std::span<uint8_t> subscales, const Move& move) {
    move();
    for (uint8_t& subscale : subscales) subscale -= 32;
  }

  // 2^(byte - 128), which bfloat16 holds exactly. 255 is NaN.
  static void exponent(File file, uint8_t* scale) {
    const uint16_t bits = *file == 255 ? 0x7fc0 : *file < 2 ? 0x20 << *file : (*file - 1) << 7;
    std::memcpy(scale, &bits, sizeof bits);
  }

  // Eight 6-bit subscales and as many zeros, in 12 bytes. The first four of each have a byte. The
  // others have a nibble, and the two bits that such a byte has to spare.
  static void six_bit_pairs(File file, uint8_t* subscales, uint8_t* zeros) {
    std::array<uint32_t, 3> words{};
    std::memcpy(words.data(), file, sizeof words);
    for (const int side : {0, 1}) {
      const std::array<uint32_t, 2> eight{
          words[side] & 0x3f3f3f3f,
          (words[2] >> 4 * side & 0x0f0f0f0f) | (words[side] >> 2 & 0x30303030)};
      std::memcpy(side == 0 ? subscales : zeros, eight.data(), sizeof eight);
    }
  }
};

// The file's bytes must be zero before.
struct ToFile {
  using File = uint8_t*;

  template <int kBits, int kRun, int kCount, int kFirstBit = 0>
  static void runs(File file, const uint8_t* own) {
    for (int run = 0; run < kCount * kBits / 8; run += kRun) {
      for (int shift = 0; shift < 8; shift += kBits, own += kRun) {
        for (int i = 0; i < kRun; ++i)
          file[run + i] |= (own[i] >> kFirstBit & ((1 << kBits) - 1)) << shift;
      }
    }
  }

  template <int kCount, uint8_t kFlipped = 0>
  static void bytes(File file, const uint8_t* own) {
    for (int i = 0; i < kCount; ++i) file[i] = own[i] ^ kFlipped;
  }

  static void fifth_bits(File file, const uint8_t* codes) { runs<1, 1, 32, 4>(file, codes); }

  template <class Move>
  static void less_32(std::span<uint8_t> subscales, const Move& move) {
    for (uint8_t& subscale : subscales) subscale += 32;
    move();
  }

  static void exponent(File file, const uint8_t* scale) {
    uint16_t bits = 0;
    std::memcpy(&bits, scale, sizeof bits);
    *file = bits < 0x80 ? bits >> 6 : (bits >> 7) + 1;
  }

  static void six_bit_pairs(File file, const uint8_t* subscales, const uint8_t* zeros) {
    for (const int side : {0, 1}) {
      const uint8_t* own = side == 0 ? subscales : zeros;
      for (int i = 0; i < 4; ++i) {
        file[4 * side + i] = own[i] | (own[4 + i] & 0x30) << 2;
        file[8 + i] |= (own[4 + i] & 15) << 4 * side;
      }
    }
  }
};

}  // namespace tilery::ops::lut_matmul
