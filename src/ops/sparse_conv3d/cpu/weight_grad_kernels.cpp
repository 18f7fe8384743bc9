// grad_weight[filter][tap][channel] = sum over the pairs (i, o) of the tap of
//                                     grad_out[o][filter] * features[i][channel]
//
// A chunk of one tap's pairs is gathered, and is then the summed axis of a register tile. The taps
// take turns, a block of outputs at a time, so that they find each other's rows in L2.
#include "base/allow_interrupt.hpp"
#include "ops/sparse_conv3d/cpu/kernels.hpp"
#include "simd/gemm.hpp"

namespace tilery::TILERY_ISA {
namespace {

using namespace ops::sparse_conv3d;

// Features are gathered as [panel][pair][channel]. One panel stays in L1 while the filters pass.
constexpr int kPanelVectors = kRegisters / 8;
constexpr int64_t kPanelChannels = int64_t{kPanelVectors} * kLanes;
static_assert(kChunkChannels % kPanelChannels == 0);

constexpr int64_t kRowsAhead = 12;

struct Tile {
  const float* grads;
  const float* features;
  int64_t pairs;
  float* sums;
  int64_t sum_stride;
};

template <int kRows, int kVectors>
[[gnu::noinline]] void add_tile(const Tile tile) {
  F32 sums[kRows][kVectors] = {};
  TILERY_UNROLL
  for (int r = 0; r < kRows; ++r)
    prefetch(tile.sums + r * tile.sum_stride, kVectors * kVectorBytes);
  multiply_tile<false>(
      sums,
      [&](int r, int64_t pair)
          TILERY_INLINE_LAMBDA { return tile.grads + pair * kChunkStride + r; },
      tile.features, kPanelChannels, tile.pairs);
  for_each_register<kRows, kVectors>([&](int r, int v) TILERY_INLINE_LAMBDA {
    float* at = tile.sums + r * tile.sum_stride + v * kLanes;
    store(at, load<F32>(at) + sums[r][v]);
  });
}

template <int kVectors>
void add_panel(Tile tile, int64_t filters) {
  constexpr int kRows = kVectors * kMaxTileRows <= kRegisters * 3 / 4 ? kMaxTileRows : 6;
  while (filters > 0) {
    // The last two tiles share what is left: a very short one would wait on its own sums.
    const int64_t rows = filters <= kRows ? filters : lesser(ceil_div(filters, 2), kRows);
    with_count<kRows>(rows, [&]<int kUsed>() { add_tile<kUsed, kVectors>(tile); });
    tile.grads += rows;
    tile.sums += rows * tile.sum_stride;
    filters -= rows;
  }
}

// Some columns of the rows that a chunk's pairs name on one side.
struct Gather {
  const void* first;
  int64_t stride;
  const int32_t* rows;
  TapPairs list;  // Its inputs are the side that is wanted.
  Range pairs;
  Range columns;
};

// Stores each vector at place(pair of the chunk, column).
template <class Place>
[[gnu::noinline]] void gather(const Gather from, DType dtype, const Place place) {
  with_float_type(dtype, [&]<class T>(T) {
    const auto row_of = [&](int64_t pair) TILERY_INLINE_LAMBDA {
      return static_cast<const T*>(from.first) + from.rows[from.list.input(pair)] * from.stride +
             from.columns.begin;
    };
    const int64_t count = from.columns.size();
    for (int64_t pair = from.pairs.begin; pair < from.pairs.end; ++pair) {
      prefetch(row_of(lesser(pair + kRowsAhead, from.list.count - 1)), count * int64_t{sizeof(T)});
      const T* row = row_of(pair);
      int64_t c = 0;
      for (; c + 2 * kLanes <= count; c += 2 * kLanes) {
        store(place(pair - from.pairs.begin, c), load_floats(row + c));
        store(place(pair - from.pairs.begin, c + kLanes), load_floats(row + c + kLanes));
      }
      for (; c < count; c += kLanes)
        store(place(pair - from.pairs.begin, c), load_floats(row + c, count - c));
    }
  });
}

float* sums_of(const WeightGradJob& job, int64_t tap, int64_t filter) {
  return job.sums + (tap * job.out_channels + filter) * padded(job.in_channels);
}

void add_chunk(const WeightGradJob& job, int64_t tap, Range pairs, Range filters,
               std::byte* scratch) {
  auto* grads = reinterpret_cast<float*>(scratch + job.layout.grads);
  auto* features = reinterpret_cast<float*>(scratch + job.layout.features);
  const auto in_grads = [=](int64_t pair, int64_t c)
                            TILERY_INLINE_LAMBDA { return grads + pair * kChunkStride + c; };
  const auto in_features = [=](int64_t pair, uint64_t c) TILERY_INLINE_LAMBDA {
    return features + (c / kPanelChannels * kChunkPairs + pair) * kPanelChannels +
           c % kPanelChannels;
  };
  for (int64_t filter = filters.begin; filter < filters.end; filter += kChunkChannels) {
    allow_interrupt();
    const Range some_filters = filters.intersect({filter, filter + kChunkChannels});
    gather({job.grad_out, job.grad_stride, job.output_rows, job.taps[tap].reversed(), pairs,
            some_filters},
           job.dtype, in_grads);
    for (int64_t channel = 0; channel < job.in_channels; channel += kChunkChannels) {
      const Range channels{channel, lesser(channel + kChunkChannels, job.in_channels)};
      gather({job.features, job.feature_stride, job.input_rows, job.taps[tap], pairs, channels},
             job.dtype, in_features);
      for (int64_t c = 0; c < channels.size(); c += kPanelChannels) {
        const Tile tile{grads, in_features(0, c), pairs.size(),
                        sums_of(job, tap, filter) + channel + c, padded(job.in_channels)};
        with_count<kPanelVectors>(ceil_div(channels.size() - c, kLanes), [&]<int kVectors>() {
          add_panel<kVectors>(tile, some_filters.size());
        });
      }
    }
  }
}

void write_tap(const WeightGradJob& job, int64_t tap, Range filters) {
  with_float_type(job.dtype, [&]<class T>(T) {
    for (int64_t filter = filters.begin; filter < filters.end; ++filter) {
      const float* from = sums_of(job, tap, filter);
      T* to = static_cast<T*>(job.grad_weight) + (filter * job.tap_count + tap) * job.in_channels;
      for (int64_t c = 0; c < job.in_channels; c += kLanes)
        store_floats(to + c, load<F32>(from + c), job.in_channels - c);
    }
  });
}

void add_up_taps(const WeightGradJob& job, Range taps, Range filters, std::byte* scratch) {
  auto* cursors = reinterpret_cast<int64_t*>(scratch + job.layout.cursors);
  for (int64_t tap = taps.begin; tap < taps.end; ++tap) {
    cursors[tap] = 0;
    std::memset(sums_of(job, tap, filters.begin), 0, 4 * filters.size() * padded(job.in_channels));
  }
  for (int64_t end = 0; end < job.outputs;) {
    end += job.layout.output_block;
    for (int64_t tap = taps.begin; tap < taps.end; ++tap) {
      const TapPairs& list = job.taps[tap];
      for (int64_t& pair = cursors[tap]; pair < list.count; pair += kChunkPairs) {
        const Range chunk{pair, lesser(pair + kChunkPairs, list.count)};
        if (list.output(chunk.end - 1) >= end) break;
        add_chunk(job, tap, chunk, filters, scratch);
      }
    }
  }
  for (int64_t tap = taps.begin; tap < taps.end; ++tap) write_tap(job, tap, filters);
}

void add_up_bias(const WeightGradJob& job, Range filters) {
  constexpr int64_t kVectors = kChunkChannels / kLanes;
  with_float_type(job.dtype, [&]<class T>(T) {
    for (int64_t filter = filters.begin; filter < filters.end; filter += kChunkChannels) {
      const int64_t count = lesser(kChunkChannels, filters.end - filter);
      F32 totals[kVectors] = {};
      for (int64_t first = 0; first < job.outputs; first += kChunkPairs) {
        allow_interrupt();
        for (int64_t c = 0; c < count; c += kLanes) {
          const T* column = static_cast<const T*>(job.grad_out) + filter + c;
          F32 sum{};
          for (int64_t row = first; row < lesser(first + kChunkPairs, job.outputs); ++row)
            sum += load_floats(column + row * job.grad_stride, count - c);
          totals[c / kLanes] += sum;
        }
      }
      for (int64_t c = 0; c < count; c += kLanes)
        store_floats(static_cast<T*>(job.grad_bias) + filter + c, totals[c / kLanes], count - c);
    }
  });
}

constexpr WeightGradEntries kEntries{add_up_taps, add_up_bias};

}  // namespace
}  // namespace tilery::TILERY_ISA

namespace tilery {

template <>
const ops::sparse_conv3d::WeightGradEntries&
entries_in<ops::sparse_conv3d::WeightGradEntries, TILERY_ISA::kIsa>() {
  return TILERY_ISA::kEntries;
}

}  // namespace tilery
