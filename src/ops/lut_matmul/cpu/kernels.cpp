// out[m][n] = sum over k of x[m][k] * table[code[n][k]], exactly.
//
// A block of rows of x is packed once and stays in L2; the tile's columns pass by, one register
// tile's width at a time. Codes are decoded in registers where that is cheap beside the products:
// for a few rows, or with VNNI. Otherwise a slab is decoded into L1 and serves all the rows.
#include "ops/lut_matmul/cpu/decode.hpp"
#include "ops/lut_matmul/cpu/dot.hpp"
#include "ops/lut_matmul/cpu/output.hpp"

namespace tilery::TILERY_ISA {
namespace {

template <class Dot>
class Multiplier {
 public:
  Multiplier(const Job& job, std::byte* scratch) : job_(job), scratch_(scratch) {}

  void run() {
    const int64_t block = ceil_div(job_.rows.size(), ceil_div(job_.rows.size(), layout_.row_block));
    for (int64_t row = job_.rows.begin; row < job_.rows.end; row += block) {
      const Range rows = job_.rows.intersect({row, row + block});
      pack_activations(rows);
      for (int64_t column = job_.columns.begin; column < job_.columns.end; column += kColumns) {
        multiply_columns(rows, column);
      }
    }
  }

 private:
  static constexpr int kVectors = kRegisters / 8;
  static constexpr int64_t kColumns = int64_t{kVectors} * kLanes;
  static constexpr int kDirectRows = 4;  // Tables and codes take the rest of the registers.
  static constexpr int kSlabRows = 6;

  template <class T>
  T* buffer(int64_t offset) const {
    return reinterpret_cast<T*>(scratch_ + offset);
  }

  const std::byte* activations(int64_t row) const {
    return buffer<std::byte>(layout_.activations) + row * stride_;
  }

  uint32_t* sums_of(int64_t row) const {
    return buffer<uint32_t>(layout_.sums) + row * kTileColumns;
  }

  // Zeros past K cancel whatever the padding codes decode to.
  void pack_activations(Range rows) const {
    for (int64_t r = 0; r < rows.size(); ++r) {
      const int8_t* from = job_.x + (rows.begin + r) * job_.x_stride;
      std::byte* to = buffer<std::byte>(layout_.activations) + r * stride_;
      U32 sums{};
      for (int64_t k = 0; k < round_up(codes_.k, kLineBytes); k += kVectorBytes) {
        const U8 bytes = k < codes_.k ? load_up_to<U8>(from + k, codes_.k - k) : U8{};
        Dot::pack(to + k * Dot::kSteps, bytes);
        sums = dot_bytes(sums, U8{} + 1, bytes);
      }
      uint32_t sum = 0;
      for (int lane = 0; lane < kLanes; ++lane) sum += sums[lane];
      buffer<uint32_t>(layout_.row_terms)[r] = sum * static_cast<uint32_t>(codes_.lowest);
    }
  }

  void multiply_columns(Range rows, int64_t first) {
    // Vectors past the last column repeat it, and are not written.
    const int64_t last_vector = round_down(job_.columns.end - 1, kLanes);
    for (int v = 0; v < kVectors; ++v) {
      decoders_[v] = ColumnDecoder(codes_, lesser(first + v * kLanes, last_vector));
    }
    if (regular_groups_ && (kHasByteDot || rows.size() <= kDirectRows)) {
      multiply_directly(rows.size());
    } else {
      multiply_by_slabs(rows.size());
    }
    for (int64_t c = 0; c < lesser(kColumns, job_.columns.end - first); c += kLanes) {
      write_output(job_, sums_of(0) + c, buffer<uint32_t>(layout_.row_terms), rows, first + c);
    }
  }

  // Asks for the codes at `offset` in each panel, running on into the next columns.
  TILERY_INLINE void prefetch_codes(int64_t offset) const {
    constexpr int64_t kPanels = ceil_div(kColumns, kPanelColumns);
    if (offset >= panel_bytes_) offset += (kPanels - 1) * panel_bytes_;
    TILERY_UNROLL
    for (int64_t panel = 0; panel < kPanels; ++panel) {
      __builtin_prefetch(decoders_[panel].lines() + offset, 0, 2);
    }
  }

  template <int kRows>
  TILERY_INLINE void add_step(U32 (&sums)[kRows][kVectors], const U8 (&weights)[kVectors],
                              const std::byte* words) const {
    TILERY_UNROLL
    for (int r = 0; r < kRows; ++r) {
      const U32 word = splat<U32>(load<uint32_t>(words + r * stride_));
      TILERY_UNROLL
      for (int v = 0; v < kVectors; ++v) {
        sums[r][v] = Dot::add(sums[r][v], weights[v], word);
        keep_in_register(sums[r][v]);
      }
    }
  }

  template <int kRows>
  TILERY_INLINE void store_sums(const U32 (&sums)[kRows][kVectors], int64_t row) const {
    uint32_t* to = sums_of(row);
    for_each_register<kRows, kVectors>([&](int r, int v) TILERY_INLINE_LAMBDA {
      store(to + r * kTileColumns + v * kLanes, sums[r][v]);
    });
  }

  template <class Visit>
  TILERY_INLINE void with_bits(const Visit& visit) const {
    if (codes_.bits == 4) return visit.template operator()<4>();
    if (codes_.bits == 2) return visit.template operator()<2>();
    visit.template operator()<1>();
  }

  // For regular groups. Calls use(weights) for each step in `depth`, which begins at a line and is
  // taken to the end of one.
  template <int kBits, bool kPrefetch, class Use>
  TILERY_INLINE void for_each_step(Range depth, const Use& use) const {
    constexpr int64_t kLineDepth = 32 / kBits;
    const int64_t group_bytes = ceil_div(lesser(codes_.group_k, codes_.k), kLineDepth) * kLineBytes;
    const int64_t end = ceil_div(depth.end, kLineDepth) * kLineBytes;
    const uint8_t* lines[kVectors];
    TILERY_UNROLL
    for (int v = 0; v < kVectors; ++v) lines[v] = decoders_[v].lines();
    int64_t offset = depth.begin / kLineDepth * kLineBytes;
    for (int64_t group = depth.begin / codes_.group_k; offset < end; ++group) {
      U8 tables[kVectors];
      TILERY_UNROLL
      for (int v = 0; v < kVectors; ++v)
        tables[v] = load_table(decoders_[v].first_table() + (group << kBits));
      for (const int64_t stop = lesser((group + 1) * group_bytes, end); offset < stop;
           offset += kLineBytes) {
        if constexpr (kPrefetch) prefetch_codes(offset + kPrefetchBytes);
        _Pragma("GCC unroll 2") for (int shift = 0; shift < 8; shift += kBits) {
          U8 bytes[kVectors];
          TILERY_UNROLL
          for (int v = 0; v < kVectors; ++v) {
            bytes[v] = look_up(tables[v], field_of(load<U8>(lines[v] + offset), shift, kBits));
          }
          TILERY_UNROLL
          for (int step = 0; step < Dot::kSteps; ++step) {
            U8 weights[kVectors];
            TILERY_UNROLL
            for (int v = 0; v < kVectors; ++v) weights[v] = Dot::weights_for(step, bytes[v]);
            use(weights);
          }
        }
      }
    }
  }

  void multiply_directly(int64_t rows) const {
    for (int64_t row = 0; row < rows; row += kDirectRows) {
      with_count<kDirectRows>(rows - row, [&]<int kRows>() {
        with_bits([&]<int kBits>() { direct_tile<kBits, kRows>(row); });
      });
    }
  }

  template <int kBits, int kRows>
  [[gnu::noinline]] void direct_tile(int64_t row) const {
    const std::byte* words = activations(row);
    U32 sums[kRows][kVectors] = {};
    for_each_step<kBits, true>({0, codes_.k},
                               [&](const U8(&weights)[kVectors]) TILERY_INLINE_LAMBDA {
                                 add_step(sums, weights, words);
                                 words += 4;
                               });
    store_sums(sums, row);
  }

  void multiply_by_slabs(int64_t rows) {
    std::memset(sums_of(0), 0, rows * kTileColumns * sizeof(uint32_t));
    const int64_t slab_bytes = layout_.depth_block / codes_.line_depth() * kLineBytes;
    for (int64_t k = 0, next = slab_bytes; k < codes_.k;
         k += layout_.depth_block, next += slab_bytes) {
      const Range depth{k, lesser(k + layout_.depth_block, codes_.k)};
      decode_slab(depth);
      to_prefetch_ = {lesser(next, panel_bytes_), lesser(next, panel_bytes_) + slab_bytes};
      for (int64_t row = 0; row < rows; row += kSlabRows) {
        with_count<kSlabRows>(rows - row, [&]<int kRows>() { slab_tile<kRows>(row, depth); });
      }
    }
  }

  // Into [step][vector].
  [[gnu::noinline]] void decode_slab(Range depth) const {
    U8* slab = buffer<U8>(layout_.decoded);
    if (regular_groups_) {
      return with_bits([&]<int kBits>() TILERY_INLINE_LAMBDA {
        for_each_step<kBits, false>(depth, [&](const U8(&weights)[kVectors]) TILERY_INLINE_LAMBDA {
          TILERY_UNROLL
          for (int v = 0; v < kVectors; ++v) *slab++ = weights[v];
        });
      });
    }
    for (int v = 0; v < kVectors; ++v) {
      U8* to = slab + v;
      decoders_[v].decode(depth, [&](U8 bytes) TILERY_INLINE_LAMBDA {
        TILERY_UNROLL
        for (int step = 0; step < Dot::kSteps; ++step, to += kVectors) {
          *to = Dot::weights_for(step, bytes);
        }
      });
    }
  }

  template <int kRows>
  [[gnu::noinline]] void slab_tile(int64_t row, Range depth) {
    const uint32_t* stored = sums_of(row);
    U32 sums[kRows][kVectors];
    for_each_register<kRows, kVectors>([&](int r, int v) TILERY_INLINE_LAMBDA {
      sums[r][v] = load<U32>(stored + r * kTileColumns + v * kLanes);
    });
    const U8* decoded = buffer<U8>(layout_.decoded);
    const std::byte* words = activations(row) + depth.begin * Dot::kSteps;
    const int64_t steps = ceil_div(depth.size(), 4) * Dot::kSteps;
    Range to_prefetch = to_prefetch_;
    for (int64_t step = 0; step < steps; ++step, decoded += kVectors, words += 4) {
      // The next slab's codes arrive a line at a time, behind the arithmetic.
      if (step % (2 * Dot::kSteps) == 0 && !to_prefetch.empty()) {
        prefetch_codes(to_prefetch.begin);
        to_prefetch.begin += kLineBytes;
      }
      U8 weights[kVectors];
      TILERY_UNROLL
      for (int v = 0; v < kVectors; ++v) weights[v] = decoded[v];
      add_step(sums, weights, words);
    }
    to_prefetch_ = to_prefetch;
    store_sums(sums, row);
  }

  const Job& job_;
  std::byte* scratch_;
  const Codes& codes_ = job_.codes;
  const ScratchLayout& layout_ = job_.layout;
  const int64_t stride_ = activation_stride(codes_.k);
  const int64_t panel_bytes_ = codes_.panel_bytes();
  // Each vector of each line has one table.
  const bool regular_groups_ =
      (codes_.group_n % kLanes == 0 || codes_.group_n >= codes_.n) &&
      (codes_.group_k % codes_.line_depth() == 0 || codes_.group_k >= codes_.k);
  ColumnDecoder decoders_[kVectors];
  Range to_prefetch_;  // Offsets in a panel.
};

}  // namespace
}  // namespace tilery::TILERY_ISA

namespace tilery::ops::lut_matmul {

using namespace TILERY_ISA;

template <Isa kBuild>
void Kernels<kBuild>::multiply(const Job& job, std::byte* scratch) {
  if constexpr (!kHasByteDot) {
    if (job.codes.highest - job.codes.lowest > 128) return Multiplier<HalfDot>(job, scratch).run();
  }
  Multiplier<ByteDot>(job, scratch).run();
}

template struct Kernels<kIsa>;

}  // namespace tilery::ops::lut_matmul
