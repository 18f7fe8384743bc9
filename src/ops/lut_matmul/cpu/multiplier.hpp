// out[m][n] = sum over k of x[m][k] * table[code[n][k]]. `Dot` multiplies bytes, and `Scaling`
// takes each span's exact sums to the totals.
//
// A block of rows of x stays in L2; the tile's columns pass by, one register tile's width at a
// time. Codes are decoded in registers, or else a slab is decoded into L1 and serves all the rows.
#pragma once

// Otherwise g++ 12 gives each sum two registers, and spills most of a tile.
#ifndef __clang__
#pragma GCC optimize("no-tree-coalesce-vars")
#endif

#include "base/allow_interrupt.hpp"
#include "ops/lut_matmul/cpu/blocks.hpp"
#include "ops/lut_matmul/cpu/outliers.hpp"
#include "ops/lut_matmul/cpu/single_row.hpp"

#ifdef TILERY_NEON
#include "ops/lut_matmul/cpu/neon_dot.hpp"
#else
#include "ops/lut_matmul/cpu/dot.hpp"
#endif

namespace tilery::TILERY_ISA {

template <class Dot, class Scaling, Feed kFeed>
class Multiplier {
 public:
  Multiplier(const Job& job, std::byte* scratch) : job_(job), scratch_(scratch) {}

  void run() {
    const int64_t blocks = ceil_div(job_.rows.size(), layout_.row_block);
    const int64_t block = round_up(ceil_div(job_.rows.size(), blocks), kRowGranule);
    for (int64_t row = job_.rows.begin; row < job_.rows.end; row += block) {
      const Range rows = job_.rows.intersect({row, row + block});
      if constexpr (kScaled) {
        activations_ = job_.quantised + row * stride_;
      } else {
        pack_activations(rows);
      }
      for (int64_t column = job_.columns.begin; column < job_.columns.end; column += kColumns) {
        if ((column - job_.columns.begin) % kColumnsBetweenInterrupts == 0) allow_interrupt();
        multiply_columns(rows, column);
      }
    }
  }

 private:
  static constexpr int64_t kColumnsBetweenInterrupts = 512;
  static constexpr int kMostRows = register_tile(kIsa, kFeed).rows;
  static constexpr bool kScaled = Scaling::kScaled;
  static constexpr bool kFlushEachSpan = kScaled || Dot::kNarrow;

  template <class T>
  T* buffer(int64_t offset) const {
    return reinterpret_cast<T*>(scratch_ + offset);
  }

  uint32_t* totals_of(int64_t row) const {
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
      buffer<uint32_t>(layout_.row_terms)[r] = sum * static_cast<uint32_t>(zero_weight(codes_));
    }
  }

  void multiply_columns(Range rows, int64_t first) {
    // Vectors past the last column repeat it, and are not written.
    const int64_t last_vector = round_down(job_.columns.end - 1, kLanes);
    for (int v = 0; v < kVectors; ++v) {
      const int64_t column = lesser(first + v * kLanes, last_vector);
      decoders_[v].move_to(codes_, column);
      if constexpr (kScaled) terms_.move_to(v, column);
    }
    if (row_loop_ != nullptr) {
      row_loop_(spans_, terms_, decoders_, panel_bytes_, activations_, totals_of(0));
    } else {
      std::memset(totals_of(0), 0, round_up(rows.size(), 2) * kTileColumns * sizeof(uint32_t));
      if constexpr (kFeed == Feed::direct) {
        multiply_directly(rows.size());
      } else {
        multiply_by_slabs(rows.size());
      }
    }
    if constexpr (kScaled) {
      const std::byte* at = activations_ + spans_.outliers_offset();
      for (int64_t row = 0; row < rows.size(); ++row, at += stride_) {
        if (const auto& outliers = *reinterpret_cast<const Outliers*>(at); outliers.count > 0)
          add_outliers(outliers, spans_, terms_, decoders_, codes_.lowest - centre_,
                       totals_of(row));
      }
    }
    for (int64_t c = 0; c < lesser(kColumns, job_.columns.end - first); c += kLanes) {
      if constexpr (kScaled) {
        write_scaled_output(job_, totals_of(0) + c, rows, first + c);
      } else {
        write_output(job_, totals_of(0) + c, buffer<uint32_t>(layout_.row_terms), rows, first + c);
      }
    }
  }

  // Calls visit(span) for each of `spans`, after telling `source` of each new group.
  template <class Source, class Visit>
  TILERY_INLINE void for_each_span(Range spans, Source& source, const Visit& visit) const {
    const int64_t per_group = spans_.per_group;
    int64_t span = spans.begin;
    for (int64_t group = spans_.group_of(span); span < spans.end; ++group) {
      source.begin_group(group);
      for (const int64_t end = lesser((group + 1) * per_group, spans.end); span < end; ++span) {
        visit(span);
      }
    }
  }

  TILERY_INLINE int64_t quads_in(int64_t span) const {
    return Dot::kNarrow ? spans_.quads : spans_.quads_in(span);
  }

  template <class Vector, class Word>
  TILERY_INLINE static void add_step(Vector& sums, U8 weights, Word word) {
    if constexpr (kAddsBytesInPlace && kFeed == Feed::slabs) {
      sums = add_bytes(sums, weights, bits_as<U8>(word));
    } else {
      sums = Dot::add(sums, weights, word);
      if constexpr (!kIsNeon) keep_in_register(sums);
    }
  }

  // Adds some spans to the totals of kRows rows, of which the last may be a spare one.
  template <int kRows, class Source>
  TILERY_INLINE void multiply_tile(int64_t row, Range spans, Source source) {
    const int64_t stride = stride_;
    const std::byte* words =
        activations_ + row * stride + spans.begin * spans_.quads * 4 * Dot::kSteps;
    const std::byte* terms = activations_ + row * stride + spans_.terms_offset();
    const auto terms_of = [&](int r, int64_t span) TILERY_INLINE_LAMBDA {
      return reinterpret_cast<const SpanTerms*>(terms + r * stride) + span;
    };
    uint32_t* const first_total = totals_of(row);
    using Vector = typename Dot::Vector;
    Vector sums[kRows][kVectors] = {};
    constexpr bool kInBlocks = std::is_same_v<Source, BlockSource>;
    // Or g++ would carry each sum through the loop twice, once in the type that it is used in
    // after.
    const auto finished = [&](int r, int v) TILERY_INLINE_LAMBDA {
      keep_in_register(sums[r][v]);
      return Dot::finish(sums[r][v]);
    };
    const ColumnTerms* columns = buffer<ColumnTerms>(layout_.scales);
    const bool has_minimums = terms_.has_minimums();
    const auto flush = [&](int64_t span) TILERY_INLINE_LAMBDA {
      Scaling::template add_span<kRows>(
          first_total, finished, [&](int r) TILERY_INLINE_LAMBDA { return terms_of(r, span); },
          *columns++, has_minimums);
    };

    for_each_span(spans, source, [&](int64_t span) TILERY_INLINE_LAMBDA {
      if constexpr (kFlushEachSpan) {
        for_each_register<kRows, kVectors>([&](int r, int v) TILERY_INLINE_LAMBDA {
          sums[r][v] = bits_as<Vector>(Scaling::first_sums(terms_of(r, span)));
        });
      }
      if constexpr (kInBlocks) {
        if constexpr (kFlushEachSpan) swap_rows_and_blocks(sums);
        source.add_to(sums, quads_in(span), words, stride);
        if constexpr (kFlushEachSpan) swap_rows_and_blocks(sums);
      } else {
        source.feed(quads_in(span), [&](const U8(&weights)[kVectors]) TILERY_INLINE_LAMBDA {
          TILERY_UNROLL
          for (int r = 0; r < kRows; ++r) {
            const auto word = Dot::word_at(words + r * stride);
            TILERY_UNROLL
            for (int v = 0; v < kVectors; ++v) {
              add_step(sums[r][v], weights[v], word);
            }
          }
          words += 4;
        });
      }
      if constexpr (kFlushEachSpan) flush(span);
    });
    if constexpr (kInBlocks && !kFlushEachSpan) swap_rows_and_blocks(sums);
    if constexpr (!kFlushEachSpan) flush(0);
    ahead_ = source.ahead();
  }

  // lut_matmul has only the plain widths, and no sums of 8-bit codes are narrow.
  template <class Visit>
  TILERY_INLINE void with_width(const Visit& visit) const {
    if constexpr (kScaled) {
      with_bits(codes_.bits, [&]<int kBits>() TILERY_INLINE_LAMBDA {
        if constexpr (kBits < 8 || !Dot::kNarrow) visit.template operator()<kBits>();
      });
    } else {
      with_plain_bits(codes_.bits, visit);
    }
  }

  // Calls visit(spans) for runs of at most this many, once their scales are ready.
  template <class Visit>
  TILERY_INLINE void for_each_slab(int64_t most_spans, const Visit& visit) {
    const int64_t step = kScaled ? lesser(most_spans, kMostSlabSpans) : most_spans;
    for (int64_t first = 0; first < spans_.count; first += step) {
      const Range spans{first, lesser(first + step, spans_.count)};
      if constexpr (kScaled) terms_.read(spans, buffer<ColumnTerms>(layout_.scales));
      visit(spans);
    }
  }

  MultiplyRow row_loop() const {
    if constexpr (kScaled && kFeed == Feed::direct) {
      if (job_.rows.size() == 1)
        return row_loop_for<Dot>(codes_, spans_, terms_, has_counting_tables(codes_));
    }
    return nullptr;
  }

  void multiply_directly(int64_t rows) {
    // One pass prefetches just ahead of itself. Several share out the next columns.
    const int64_t passes = ceil_div(rows, kMostRows);
    ahead_ = passes == 1 ? Prefetcher{lesser(kPrefetchBytes, panel_bytes_), kLineBytes}
                         : Prefetcher{panel_bytes_, ceil_div(kLineBytes, passes)};
    for_each_slab(spans_.count, [&](Range spans) TILERY_INLINE_LAMBDA {
      for (int64_t row = 0; row < rows; row += kMostRows) {
        with_width([&]<int kBits>() TILERY_INLINE_LAMBDA {
          if (rows - row == 1) return direct_tile<kBits, 1>(row, spans);
          if (rows - row == 2) return direct_tile<kBits, 2>(row, spans);
          direct_tile<kBits, kMostRows>(row, spans);
        });
      }
    });
  }

  template <int kBits, int kRows>
  [[gnu::noinline]] void direct_tile(int64_t row, Range spans) {
    multiply_tile<kRows>(row, spans,
                         CodeSource<Dot, kBits, 1, true>(decoders_, spans.begin * spans_.depth,
                                                         panel_bytes_, ahead_));
  }

  // A block takes two quads, so it must not straddle two spans.
  bool in_blocks() const { return kHasBlockDot && spans_.quads % 2 == 0; }

  void multiply_by_slabs(int64_t rows) {
    const int64_t room = layout_.depth_block * (kTileColumns / kColumns) / 4 / Dot::kSteps;
    const int64_t tiles = ceil_div(rows, kMostRows);
    ahead_ = {ceil_div(kColumns, kPanelColumns) * panel_bytes_,
              ceil_div(kColumns * codes_.bits / 2, tiles)};
    for_each_slab(greater(room / spans_.quads, 1), [&](Range spans) TILERY_INLINE_LAMBDA {
      decode_slab(spans);
      if (in_blocks()) {
        const int64_t end = lesser(spans.end * spans_.quads, spans_.all_quads);
        slab_to_blocks(buffer<U8>(layout_.decoded), end - spans.begin * spans_.quads);
      }
      for (int64_t row = 0; row < rows; row += kMostRows) {
        with_count<kMostRows / 2>(ceil_div(rows - row, 2),
                                  [&]<int kPairs>() { slab_tile<2 * kPairs>(row, spans); });
      }
    });
  }

  [[gnu::noinline]] void decode_slab(Range spans) const {
    U8* slab = buffer<U8>(layout_.decoded);
    // Without a vector look-up, CodeSource would be no faster than the general decoder.
    if (kIsa != Isa::portable && shares_tables(kLanes, codes_.n, codes_.group_n) &&
        has_aligned_groups(codes_.k, codes_.group_k, codes_.bits, kScaled)) {
      if constexpr (kIsa != Isa::portable) {
        with_width([&]<int kBits>() TILERY_INLINE_LAMBDA {
          CodeSource<Dot, kBits, kVectors, false> source(decoders_, spans.begin * spans_.depth, 0,
                                                         {});
          for_each_span(spans, source, [&](int64_t span) TILERY_INLINE_LAMBDA {
            source.feed(quads_in(span), [&](const U8(&weights)[kVectors]) TILERY_INLINE_LAMBDA {
              TILERY_UNROLL
              for (int v = 0; v < kVectors; ++v) *slab++ = weights[v];
            });
          });
        });
      }
      return;
    }
    // Steps that this leaves unwritten meet activations of zero.
    for (int64_t span = spans.begin; span < spans.end; ++span) {
      const Range depth = spans_.depth_of(span);
      for (int v = 0; v < kVectors; ++v) {
        U8* to = slab + (span - spans.begin) * spans_.quads * Dot::kSteps * kVectors + v;
        decoders_[v].decode({round_down(depth.begin, 4), depth.end},
                            [&](U8 bytes) TILERY_INLINE_LAMBDA {
                              TILERY_UNROLL
                              for (int step = 0; step < Dot::kSteps; ++step, to += kVectors)
                                *to = Dot::weights_for(step, bytes);
                            });
      }
    }
  }

  template <int kRows>
  [[gnu::noinline]] void slab_tile(int64_t row, Range spans) {
    const U8* slab = buffer<U8>(layout_.decoded);
    if constexpr (kHasBlockDot) {
      if (in_blocks())
        return multiply_tile<kRows>(row, spans, BlockSource(slab, decoders_[0].lines(), ahead_));
    }
    multiply_tile<kRows>(row, spans, SlabSource<Dot>(slab, decoders_[0].lines(), ahead_));
  }

  const Job& job_;
  std::byte* scratch_;
  const Codes codes_ = job_.codes;
  const ScratchLayout& layout_ = job_.layout;
  const Spans spans_{codes_.k, codes_.group_k, kScaled, Dot::kNarrow};
  const int64_t stride_ = kScaled ? spans_.row_bytes() : activation_stride(codes_.k, Dot::kSteps);
  const int64_t panel_bytes_ = codes_.panel_bytes();
  const std::byte* activations_ = buffer<std::byte>(layout_.activations);
  ColumnDecoder decoders_[kVectors];
  const int32_t centre_ = centre_of(codes_, Dot::kNarrow);
  GroupTerms terms_{codes_, spans_, centre_};
  const MultiplyRow row_loop_ = row_loop();
  Prefetcher ahead_;
};

template <class Scaling, Sums kSums, Feed kFeed>
constexpr Multiply multiply_entry() {
  constexpr bool kHasSums =
      kSums == Sums::bytes || (kSums == Sums::narrow ? kMayBeNarrow : kAddsPairs);
  if constexpr (kHasSums && (kFeed == Feed::slabs || kIsa != Isa::portable)) {
    return [](const Job& job, std::byte* scratch) {
      Multiplier<DotFor<kSums, Scaling::kScaled>, Scaling, kFeed>(job, scratch).run();
    };
  }
  return nullptr;
}

}  // namespace tilery::TILERY_ISA
