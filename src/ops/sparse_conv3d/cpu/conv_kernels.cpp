// out[o] = bias + sum over the pairs (i, tap) of o of features[i] * weight[tap]
//
// A block of outputs keeps its float32 sums in L2. Tap by tap, the block's live pairs go through a
// register tile whose rows are gathered as they are used. Each output adds its taps in order, so
// its bits do not depend on the blocks.
#include "ops/sparse_conv3d/cpu/kernels.hpp"
#include "simd/gemm.hpp"

namespace tilery::TILERY_ISA {
namespace {

using namespace ops::sparse_conv3d;

// Weights are packed as [tap][panel of output channels][word of input channels][channel].
constexpr int kPanelVectors = kRegisters / 8;
constexpr int64_t kPanelChannels = int64_t{kPanelVectors} * kLanes;

float* panel_of(const ConvJob& job, int64_t tap, int64_t channel) {
  return job.packed_weights + (tap * padded(job.out_channels) + channel) * padded(job.in_channels);
}

int64_t vectors_in_panel(const ConvJob& job, int64_t channel) {
  return lesser(ceil_div(job.out_channels - channel, kLanes), kPanelVectors);
}

template <class T>
class Convolver {
 public:
  Convolver(const ConvJob& job, std::byte* scratch)
      : job_(job),
        sums_(reinterpret_cast<float*>(scratch + job.layout.sums)),
        gathered_(reinterpret_cast<float*>(scratch + job.layout.gathered)),
        cursors_(reinterpret_cast<int64_t*>(scratch + job.layout.cursors)) {}

  void run(Range outputs) {
    for (int64_t tap = 0; tap < job_.tap_count; ++tap) {
      cursors_[tap] = first_pair_from(job_.taps[tap], {0, job_.taps[tap].count}, outputs.begin);
    }
    for (int64_t first = outputs.begin; first < outputs.end; first += job_.layout.output_block) {
      block_ = outputs.intersect({first, first + job_.layout.output_block});
      begin_block();
      for (int64_t tap = 0; tap < job_.tap_count; ++tap) add_tap(tap);
      write_block();
    }
  }

 private:
  static int64_t first_pair_from(const TapPairs& tap, Range pairs, int64_t output) {
    while (!pairs.empty()) {
      const int64_t middle = pairs.begin + pairs.size() / 2;
      pairs =
          tap.outputs[middle] < output ? Range{middle + 1, pairs.end} : Range{pairs.begin, middle};
    }
    return pairs.begin;
  }

  // One row more than the block has, for the rows that only fill out a register tile.
  void begin_block() const {
    const auto* bias = static_cast<const T*>(job_.bias);
    for (int64_t c = 0; c < job_.out_channels; c += kLanes) {
      store(sums_ + c, bias ? load_floats(bias + c, job_.out_channels - c) : F32{});
    }
    for (int64_t row = 1; row <= block_.size(); ++row) {
      for (int64_t c = 0; c < job_.out_channels; c += kLanes) {
        store(sums_ + row * sum_stride_ + c, load<F32>(sums_ + c));
      }
    }
  }

  void add_tap(int64_t tap) const {
    const TapPairs& list = job_.taps[tap];
    const int64_t first = cursors_[tap];
    const Range pairs{
        first,
        first_pair_from(list, {first, lesser(first + block_.size(), list.count)}, block_.end)};
    cursors_[tap] = pairs.end;
    for (int64_t c = 0; c < job_.out_channels && !pairs.empty(); c += kPanelChannels) {
      with_count<kPanelVectors>(vectors_in_panel(job_, c), [&]<int kVectors>() {
        add_panel<kVectors>(list, pairs, panel_of(job_, tap, c), sums_ + c);
      });
    }
  }

  const T* features_of(int32_t position) const {
    return static_cast<const T*>(job_.features) + job_.input_rows[position] * job_.feature_stride;
  }

  template <int kVectors>
  [[gnu::noinline]] void add_panel(const TapPairs& list, Range pairs, const float* weights,
                                   float* panel_sums) const {
    constexpr int kRows = kVectors * kMaxTileRows <= kRegisters * 3 / 4 ? kMaxTileRows : 6;
    const int64_t channels = job_.in_channels;
    // Rows are used where they lie if they already are whole words.
    const bool in_place = std::is_same_v<T, float> || (kInPairs<T> && channels % 2 == 0);
    for (int64_t pair = pairs.begin; pair < pairs.end; pair += kRows) {
      const std::byte* rows[kRows];
      float* stored[kRows];
      TILERY_UNROLL
      for (int r = 0; r < kRows; ++r) {
        const bool real = pair + r < pairs.end;
        const T* row = features_of(list.inputs[real ? pair + r : pair]);
        rows[r] = reinterpret_cast<const std::byte*>(row);
        stored[r] = panel_sums +
                    ((real ? list.outputs[pair + r] : block_.end) - block_.begin) * sum_stride_;
        if (!in_place) {
          copy_as_words(gathered_ + r * padded(channels), row, channels);
          rows[r] = reinterpret_cast<const std::byte*>(gathered_ + r * padded(channels));
        }
      }
      for (int64_t next = pair + kRows; next < lesser(pair + 2 * kRows, list.count); ++next) {
        prefetch(features_of(list.inputs[next]), channels * int64_t{sizeof(T)});
      }
      F32 sums[kRows][kVectors] = {};
      multiply_tile<kInPairs<T>>(
          sums, [&](int r, int64_t word) TILERY_INLINE_LAMBDA { return rows[r] + 4 * word; },
          weights, kVectors * kLanes, ceil_div(channels, kPerWord<T>));
      for_each_register<kRows, kVectors>([&](int r, int v) TILERY_INLINE_LAMBDA {
        store(stored[r] + v * kLanes, load<F32>(stored[r] + v * kLanes) + sums[r][v]);
      });
    }
  }

  void write_block() const {
    for (int64_t position = block_.begin; position < block_.end; ++position) {
      const int64_t row = job_.output_rows ? job_.output_rows[position] : position;
      T* to = static_cast<T*>(job_.out) + row * job_.out_stride;
      const float* from = sums_ + (position - block_.begin) * sum_stride_;
      for (int64_t c = 0; c < job_.out_channels; c += kLanes) {
        store_floats(to + c, load<F32>(from + c), job_.out_channels - c);
      }
    }
  }

  const ConvJob& job_;
  float* sums_;
  float* gathered_;
  int64_t* cursors_;  // For each tap, its first pair that is still to be added.
  const int64_t sum_stride_ = padded(job_.out_channels);
  Range block_;
};

}  // namespace
}  // namespace tilery::TILERY_ISA

namespace tilery::ops::sparse_conv3d {

using namespace TILERY_ISA;

template <Isa kBuild>
void ConvKernels<kBuild>::pack_tap(const ConvJob& job, int64_t tap, const void* weights,
                                   int64_t stride) {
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

template <Isa kBuild>
void ConvKernels<kBuild>::convolve(const ConvJob& job, Range outputs, std::byte* scratch) {
  with_float_type(job.dtype, [&]<class T>(T) { Convolver<T>(job, scratch).run(outputs); });
}

template struct ConvKernels<kIsa>;

}  // namespace tilery::ops::sparse_conv3d
