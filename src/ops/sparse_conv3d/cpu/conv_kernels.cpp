// out[o] = bias + sum over the pairs (i, tap) of o of features[i] * weight[tap]
//
// A block of outputs keeps its float32 sums in L2. Tap by tap, the block's live pairs go through a
// register tile whose rows are gathered as they are used. Each output adds its taps in order, so
// its bits do not depend on the blocks.
#include "ops/sparse_conv3d/cpu/block_walk.hpp"
#include "ops/sparse_conv3d/cpu/pools.hpp"
#include "simd/gemm.hpp"

namespace tilery::TILERY_ISA {
namespace {

// Weights are packed as [tap][panel of output channels][word of input channels][channel].
constexpr int kPanelVectors = kRegisters / 8;
constexpr int64_t kPanelChannels = int64_t{kPanelVectors} * kLanes;

// Words of input channels whose weights for one panel take 16 KiB, and so stay in L1.
constexpr int64_t kSliceWords = 4096 / kPanelChannels;

float* panel_of(const ConvJob& job, int64_t tap, int64_t channel) {
  return job.packed_weights + (tap * padded(job.out_channels) + channel) * padded(job.in_channels);
}

int64_t vectors_in_panel(const ConvJob& job, int64_t channel) {
  return lesser(ceil_div(job.out_channels - channel, kLanes), kPanelVectors);
}

// Some input channels of one tap, for one panel.
struct Slice {
  const Link* links;
  int64_t count;
  const float* weights;
  Range channels;
  int64_t first_output;
  float* gathered;  // Null if the features are whole words where they lie.
};

template <int kVectors>
[[gnu::noinline]] void add_by_tiles(const Slice slice, DType dtype) {
  constexpr int kRows = kVectors * kMaxTileRows <= kRegisters * 3 / 4 ? kMaxTileRows : 6;
  const int64_t skipped = slice.channels.begin * size_of(dtype);
  const int64_t bytes = slice.channels.size() * size_of(dtype);
  const int64_t words = ceil_div(slice.channels.size(), kHasPairDot ? 2 : 1);
  for (const Link* links = slice.links; links < slice.links + slice.count; links += kRows) {
    const std::byte* rows[kRows];
    TILERY_UNROLL
    for (int r = 0; r < kRows; ++r) rows[r] = links[r].features + skipped;
    if (slice.gathered != nullptr) {
      with_float_type(dtype, [&]<class T>(T) TILERY_INLINE_LAMBDA {
        for (int r = 0; r < kRows; ++r) {
          copy_as_words(slice.gathered + r * kSliceWords,
                        reinterpret_cast<const T*>(links[r].features + skipped),
                        slice.channels.size());
        }
      });
      TILERY_UNROLL
      for (int r = 0; r < kRows; ++r)
        rows[r] = reinterpret_cast<const std::byte*>(slice.gathered + r * kSliceWords);
    }
    F32 sums[kRows][kVectors];
    for_each_register<kRows, kVectors>([&](int r, int v) TILERY_INLINE_LAMBDA {
      sums[r][v] = load<F32>(links[r].sums + slice.first_output + v * kLanes);
    });
    // The next tile's rows are asked for a line at a time: all at once, they would stall this one.
    constexpr int64_t kLineWords = kLineBytes / 4;
    for (int64_t first = 0; first < words; first += kLineWords) {
      TILERY_UNROLL
      for (int r = 0; r < kRows; ++r) {
        prefetch(links[kRows + r].features + skipped + lesser(4 * first, bytes - 1), 1);
      }
      multiply_tile<kHasPairDot>(
          sums,
          [&](int r, int64_t word) TILERY_INLINE_LAMBDA { return rows[r] + 4 * (first + word); },
          slice.weights + first * kVectors * kLanes, kVectors * kLanes,
          lesser(kLineWords, words - first));
    }
    const Link* again = untracked(links);
    for_each_register<kRows, kVectors>([&](int r, int v) TILERY_INLINE_LAMBDA {
      store(again[r].sums + slice.first_output + v * kLanes, sums[r][v]);
    });
  }
}

// With one vector of outputs, a tile would spend its time loading. Here the weights stay in
// registers, and the pairs go by a few at a time.
template <int kWords>
[[gnu::noinline]] void add_by_rows(const Slice slice) {
  constexpr int kRows = kRegisters / 4;
  F32 weights[kWords];
  TILERY_UNROLL
  for (int word = 0; word < kWords; ++word)
    weights[word] = load<F32>(slice.weights + word * kLanes);
  for (const Link* links = slice.links; links < slice.links + slice.count; links += kRows) {
    F32 sums[kRows];
    const float* rows[kRows];
    TILERY_UNROLL
    for (int r = 0; r < kRows; ++r) {
      __builtin_prefetch(links[kSpareLinks - kRows + r].features);
      rows[r] = reinterpret_cast<const float*>(links[r].features);
      sums[r] = load<F32>(links[r].sums + slice.first_output);
    }
    for_each_register<kWords, kRows>([&](int word, int r) TILERY_INLINE_LAMBDA {
      sums[r] = multiply_add(splat<F32>(rows[r][word]), weights[word], sums[r]);
    });
    TILERY_UNROLL
    for (int r = 0; r < kRows; ++r) store(links[r].sums + slice.first_output, sums[r]);
  }
}

void add_tap(const ConvJob& job, int64_t tap, const Link* links, int64_t count, float* gathered) {
  constexpr int64_t kPerWord = kHasPairDot ? 2 : 1;
  const int64_t channels = job.in_channels;
  const bool in_place = kHasPairDot ? channels % 2 == 0 : job.dtype == DType::float32;
  for (int64_t c = 0; c < job.out_channels; c += kPanelChannels) {
    if (c > 0) allow_interrupt();  // With many channels, one block takes long.
    const int64_t vectors = vectors_in_panel(job, c);
    Slice slice{links,         count, panel_of(job, tap, c),
                {0, channels}, c,     in_place ? nullptr : gathered};
    if (vectors == 1 && in_place && !kHasPairDot && channels <= kRegisters / 2) {
      with_count<kRegisters / 2>(channels, [&]<int kWords>() {
        if (channels > 0) add_by_rows<kWords>(slice);
      });
      continue;
    }
    for (int64_t first = 0; first < channels; first += kSliceWords * kPerWord) {
      slice.channels = {first, lesser(first + kSliceWords * kPerWord, channels)};
      with_count<kPanelVectors>(vectors,
                                [&]<int kVectors>() { add_by_tiles<kVectors>(slice, job.dtype); });
      slice.weights += kSliceWords * vectors * kLanes;
    }
  }
}

// For weights whose output channels lie side by side, as those of the features' gradient do.
template <class T>
void pack_columns(float* to, int64_t stride, const T* from, int64_t from_stride, int64_t columns,
                  int64_t rows) {
  for (int64_t row = 0; row < rows; row += kPerWord<T>, to += stride) {
    F32 words = load_floats(from + row * from_stride, columns);
    if constexpr (kInPairs<T>) {
      const F32 next =
          row + 1 < rows ? load_floats(from + (row + 1) * from_stride, columns) : F32{};
      words = bits_as<F32>(bits_as<U32>(words) >> 16 | bits_as<U32>(next));
    }
    store(to, words);
  }
}

void pack_tap(const ConvJob& job, int64_t tap, const TapWeights& weights) {
  with_float_type(job.dtype, [&]<class T>(T) {
    for (int64_t c = 0; c < job.out_channels; c += kLanes) {
      const int64_t panel = round_down(c, kPanelChannels);
      float* to = panel_of(job, tap, panel) + c - panel;
      const int64_t stride = vectors_in_panel(job, panel) * kLanes;
      const T* from = static_cast<const T*>(weights.first) + c * weights.out_stride;
      if (weights.in_stride == 1) {
        pack_transposed<T>(
            to, stride, [&](int lane) { return from + lane * weights.out_stride; },
            job.out_channels - c, job.in_channels);
      } else {
        pack_columns(to, stride, from, weights.in_stride, job.out_channels - c, job.in_channels);
      }
    }
  });
}

void convolve(const ConvJob& job, Range outputs, std::byte* scratch) {
  static_assert(kSliceWords <= kMaxSliceWords);
  auto* gathered = reinterpret_cast<float*>(scratch + job.layout.gathered);
  BlockWalk walk(job, scratch);
  walk.for_each_block(outputs, 0, [&](Range /*block*/) {
    for (int64_t tap = 0; tap < job.tap_count; ++tap) {
      do {
        if (const int64_t count = walk.link_pairs(tap); count > 0)
          add_tap(job, tap, walk.links(), count, gathered);
      } while (walk.has_pairs(tap));
    }
    walk.write_block();
  });
}

constexpr ConvEntries kEntries{pack_tap, convolve, max_pool, avg_pool, find_winners, spread};

}  // namespace
}  // namespace tilery::TILERY_ISA

namespace tilery {

template <>
const ops::sparse_conv3d::ConvEntries&
entries_in<ops::sparse_conv3d::ConvEntries, TILERY_ISA::kIsa>() {
  return TILERY_ISA::kEntries;
}

}  // namespace tilery
