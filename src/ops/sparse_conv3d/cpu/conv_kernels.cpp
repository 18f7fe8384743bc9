// out[o] = bias + sum over the pairs (i, tap) of o of features[i] * weight[tap]
//
// A block of outputs keeps its float32 sums in L2. Tap by tap, the block's live pairs go through a
// register tile whose rows are gathered as they are used. Each output adds its taps in order, so
// its bits do not depend on the blocks.
#include "base/allow_interrupt.hpp"
#include "ops/sparse_conv3d/cpu/kernels.hpp"
#include "simd/gemm.hpp"

namespace tilery::TILERY_ISA {
namespace {

using namespace ops::sparse_conv3d;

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

// A pair, as addresses.
struct Link {
  const std::byte* features;
  float* sums;
};
static_assert(sizeof(Link) == kLinkBytes);

// Takes a tile's outputs a block at a time, and lists each tap's pairs in the block.
class BlockWalk {
 public:
  BlockWalk(const ConvJob& job, std::byte* scratch)
      : job_(job),
        sums_(reinterpret_cast<float*>(scratch + job.layout.sums)),
        links_(reinterpret_cast<Link*>(scratch + job.layout.links)),
        cursors_(reinterpret_cast<int64_t*>(scratch + job.layout.cursors)) {}

  // Calls add(tap, links, count). Spare links follow those, which add to a spare row.
  template <class Add>
  void run(Range outputs, float start, const Add& add) {
    for (int64_t tap = 0; tap < job_.tap_count; ++tap) {
      cursors_[tap] = first_pair_from(job_.taps[tap], outputs.begin);
    }
    for (int64_t first = outputs.begin; first < outputs.end; first += job_.layout.output_block) {
      block_ = outputs.intersect({first, first + job_.layout.output_block});
      allow_interrupt();
      begin_block(start);
      for (int64_t tap = 0; tap < job_.tap_count; ++tap) {
        if (const int64_t count = link_pairs(tap); count > 0) add(tap, links_, count);
      }
      write_block();
    }
  }

 private:
  static int64_t first_pair_from(const TapPairs& tap, int64_t output) {
    Range pairs{0, tap.count};
    while (!pairs.empty()) {
      const int64_t middle = pairs.begin + pairs.size() / 2;
      pairs =
          tap.output(middle) < output ? Range{middle + 1, pairs.end} : Range{pairs.begin, middle};
    }
    return pairs.begin;
  }

  [[gnu::noinline]] void begin_block(float start) const {
    const int64_t channels = job_.out_channels;
    const int64_t stride = sum_stride_;
    for (int64_t c = 0; c < channels; c += kLanes) {
      F32 first = splat<F32>(start);
      if (job_.bias != nullptr) {
        with_float_type(job_.dtype, [&]<class T>(T) {
          first = load_floats(static_cast<const T*>(job_.bias) + c, channels - c);
        });
      }
      float* to = sums_ + c;
      for (int64_t rows = block_.size(); rows >= 0; --rows, to += stride) store(to, first);
    }
  }

  [[gnu::noinline]] int64_t link_pairs(int64_t tap) const {
    const TapPairs list = job_.taps[tap];
    const auto* features = static_cast<const std::byte*>(job_.features);
    const int32_t* rows = job_.input_rows;
    const int64_t row_bytes = job_.feature_stride * size_of(job_.dtype);
    const int64_t stride = sum_stride_;
    const Range block = block_;
    float* sums = sums_;
    Link* next = links_;
    int64_t pair = cursors_[tap];
    for (; pair < list.count && list.output(pair) < block.end; ++pair) {
      *next++ = {features + rows[list.input(pair)] * row_bytes,
                 sums + (list.output(pair) - block.begin) * stride};
    }
    cursors_[tap] = pair;
    const Link spare{links_->features, sums + block.size() * stride};
    for (int64_t i = 0; i < kSpareLinks; ++i) next[i] = spare;
    return next - links_;
  }

  [[gnu::noinline]] void write_block() const {
    const ConvJob job = job_;
    const int64_t stride = sum_stride_;
    const F32 floor = splat<F32>(job.relu ? 0.0F : -kInfinity);
    with_float_type(job.dtype, [&]<class T>(T) {
      const auto row_at = [&](int64_t position) {
        return static_cast<T*>(job.out) + job.output_rows[position] * job.out_stride;
      };
      const float* from = sums_;
      for (int64_t position = block_.begin, end = block_.end; position < end;
           ++position, from += stride) {
        prefetch(row_at(lesser(position + kSpareLinks, end - 1)),
                 job.out_channels * int64_t{sizeof(T)});
        T* to = row_at(position);
        for (int64_t c = 0; c < job.out_channels; c += kLanes) {
          store_floats(to + c, max(floor, load<F32>(from + c)), job.out_channels - c);
        }
      }
    });
  }

  const ConvJob& job_;
  float* sums_;
  Link* links_;
  int64_t* cursors_;  // For each tap, its first pair that is still to be added.
  const int64_t sum_stride_ = padded(job_.out_channels);
  Range block_;
};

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

void pack_tap(const ConvJob& job, int64_t tap, const void* weights, int64_t stride) {
  with_float_type(job.dtype, [&]<class T>(T) {
    for (int64_t c = 0; c < job.out_channels; c += kLanes) {
      const int64_t panel = round_down(c, kPanelChannels);
      pack_transposed<T>(
          panel_of(job, tap, panel) + c - panel, vectors_in_panel(job, panel) * kLanes,
          [&](int lane) { return static_cast<const T*>(weights) + (c + lane) * stride; },
          job.out_channels - c, job.in_channels);
    }
  });
}

void convolve(const ConvJob& job, Range outputs, std::byte* scratch) {
  static_assert(kSliceWords <= kMaxSliceWords);
  auto* gathered = reinterpret_cast<float*>(scratch + job.layout.gathered);
  BlockWalk(job, scratch).run(outputs, 0, [&](int64_t tap, const Link* links, int64_t count) {
    add_tap(job, tap, links, count, gathered);
  });
}

void pool(const ConvJob& job, Range outputs, std::byte* scratch) {
  const int64_t channels = job.out_channels;
  BlockWalk(job, scratch).run(outputs, -kInfinity, [&](int64_t, const Link* links, int64_t count) {
    with_float_type(job.dtype, [&]<class T>(T) {
      for (const Link* link = links; link < links + count; ++link) {
        prefetch(link[kSpareLinks].features, channels * int64_t{sizeof(T)});
        for (int64_t c = 0; c < channels; c += kLanes) {
          const F32 values =
              load_floats(reinterpret_cast<const T*>(link->features) + c, channels - c);
          const F32 highest = max(values, load<F32>(link->sums + c));
          store(link->sums + c, abs(values) <= kInfinity ? highest : values);  // NaN is kept.
        }
      }
    });
  });
}

constexpr ConvEntries kEntries{pack_tap, convolve, pool};

}  // namespace
}  // namespace tilery::TILERY_ISA

namespace tilery {

template <>
const ops::sparse_conv3d::ConvEntries&
entries_in<ops::sparse_conv3d::ConvEntries, TILERY_ISA::kIsa>() {
  return TILERY_ISA::kEntries;
}

}  // namespace tilery
