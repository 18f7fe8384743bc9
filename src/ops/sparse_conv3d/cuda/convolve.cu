// An output-stationary gathered GEMM. A thread block keeps the sums of 128 outputs in registers
// while taps and channels stream past as one long axis, which is how a filter lies in memory.
// A missing neighbour is a row of zeros. Nothing is scattered, so there are no atomics.
#include "gpu/numbers.cuh"
#include "ops/sparse_conv3d/cuda/entries.hpp"
#include "ops/sparse_conv3d/map.hpp"

namespace tilery::ops::sparse_conv3d::cuda {
namespace {

using namespace gpu;

constexpr int kThreads = 128;
constexpr int kChunks = kStageBytes / 16;
constexpr int kRowsAtOnce = kThreads / kChunks;
constexpr int kTiles = kBlockOutputs / (kThreads / kWarp) / 16;  // Of 16 outputs, for each warp.

struct ConvolveJob {
  const std::byte* features;
  int64_t feature_stride;    // In bytes.
  const std::byte* weights;  // [filters][taps][channels], dense.
  Divisor chunks_of_tap;
  Divisor chunks_of_filter;
  int depth;  // In chunks: a filter's, once for each layer of the map.
  const int32_t* neighbours;
  const int32_t* out_rows;
  int64_t outputs;
  int filters;
  Matrix bias;
  bool relu;
  void* out;
  int64_t out_stride;
  bool out_in_pairs;
};

template <int kFilters>
struct Stage {
  std::byte rows[kBlockOutputs][kSharedRowBytes];
  std::byte filters[kFilters][kSharedRowBytes];
};

template <class T, int kFilters>
TILERY_DEVICE void add_stage(float (&sums)[kTiles][kFilters / 8][4], const Stage<kFilters>& stage) {
  const int lane = lane_index();
  const int first = warp_index() * kTiles * 16;
  if constexpr (std::is_same_v<T, float>) {
    // Tensor cores would round float32 to 11 bits. Each lane works out the sums that they would
    // give it.
    TILERY_UNROLL_BY(1)
    for (int at = 0; at < kStageBytes; at += 16) {
      TILERY_UNROLL
      for (int i = 0; i < kTiles * kFilters / 2; ++i) {
        const int tile = i / (kFilters / 2);
        const int eighth = i / 4 % (kFilters / 8);
        const auto row = *reinterpret_cast<const Chunk*>(
            stage.rows[first + tile * 16 + i % 4 / 2 * 8 + lane / 4] + at);
        const auto filter =
            *reinterpret_cast<const Chunk*>(stage.filters[eighth * 8 + lane % 4 * 2 + i % 2] + at);
        float& sum = sums[tile][eighth][i % 4];
        TILERY_UNROLL
        for (int j = 0; j < 4; ++j)
          sum = fmaf(__uint_as_float(row.cells[j]), __uint_as_float(filter.cells[j]), sum);
      }
    }
  } else {
    TILERY_UNROLL
    for (int at = 0; at < kStageBytes; at += 32) {
      uint32_t left[kTiles][4];
      TILERY_UNROLL
      for (int tile = 0; tile < kTiles; ++tile) {
        load_matrices(left[tile], stage.rows[first + tile * 16 + lane % 16] + at + lane / 16 * 16);
      }
      TILERY_UNROLL
      for (int filter = 0; filter < kFilters; filter += 16) {
        uint32_t right[4];
        load_matrices(right,
                      stage.filters[filter + lane / 16 * 8 + lane % 8] + at + lane / 8 % 2 * 16);
        TILERY_UNROLL
        for (int tile = 0; tile < kTiles; ++tile) {
          mma<T>(sums[tile][filter / 8], left[tile], right[0], right[1]);
          mma<T>(sums[tile][filter / 8 + 1], left[tile], right[2], right[3]);
        }
      }
    }
  }
}

template <class T>
TILERY_DEVICE void write_pair(const ConvolveJob& job, T* row, int filter, float first,
                              float second) {
  struct alignas(2 * sizeof(T)) Pair {
    T first, second;
  };
  const auto result = [&](int index, float sum) {
    if (job.bias) sum += widen(static_cast<const T*>(job.bias.data)[index]);
    return narrow<T>(job.relu && sum < 0 ? 0 : sum);
  };
  if (filter >= job.filters) return;
  if (job.out_in_pairs) {
    *reinterpret_cast<Pair*>(row + filter) = {result(filter, first), result(filter + 1, second)};
    return;
  }
  row[filter] = result(filter, first);
  if (filter + 1 < job.filters) row[filter + 1] = result(filter + 1, second);
}

template <class T, int kFilters>
__global__ void __launch_bounds__(kThreads)
    convolve_block(const __grid_constant__ ConvolveJob job) {
  auto* stages = reinterpret_cast<Stage<kFilters>*>(shared_memory());
  const int filter_blocks = (job.filters - 1) / kFilters + 1;
  const int64_t first_output = int64_t{blockIdx.x / filter_blocks} * kBlockOutputs;
  const int first_filter = static_cast<int>(blockIdx.x % filter_blocks) * kFilters;
  const int own_chunk = thread_index() % kChunks;
  const int own_row = thread_index() / kChunks;

  // Neighbours are read a stage before they are needed, so that no copy waits for its address.
  int32_t sources[kBlockOutputs / kRowsAtOnce];
  const auto find_sources = [&](int chunk) {
    const int64_t first = job.chunks_of_tap.quotient(chunk) * job.outputs + first_output;
    TILERY_UNROLL
    for (int i = 0; i < kBlockOutputs / kRowsAtOnce; ++i) {
      const int row = own_row + i * kRowsAtOnce;
      sources[i] =
          chunk < job.depth && first_output + row < job.outputs ? job.neighbours[first + row] : -1;
    }
  };
  const auto load = [&](int chunk, Stage<kFilters>& stage) {
    const int within = job.chunks_of_tap.remainder(chunk) * 16;
    TILERY_UNROLL
    for (int i = 0; i < kBlockOutputs / kRowsAtOnce; ++i) {
      copy_async(stage.rows[own_row + i * kRowsAtOnce] + own_chunk * 16, job.features,
                 sources[i] * job.feature_stride + within, sources[i] >= 0);
    }
    const int of_filter = job.chunks_of_filter.remainder(chunk);
    TILERY_UNROLL
    for (int step = 0; step < kFilters; step += kRowsAtOnce) {
      const int filter = first_filter + own_row + step;
      copy_async(stage.filters[own_row + step] + own_chunk * 16, job.weights,
                 (int64_t{filter} * job.chunks_of_filter.value() + of_filter) * 16,
                 chunk < job.depth && filter < job.filters);
    }
    commit_copies();
    find_sources(chunk + kChunks);
  };

  float sums[kTiles][kFilters / 8][4] = {};
  find_sources(own_chunk);
  if (job.depth > 0) load(own_chunk, stages[0]);
  for (int chunk = 0, stage = 0; chunk < job.depth; chunk += kChunks, stage ^= 1) {
    wait_for_copies<0>();
    __syncthreads();
    if (chunk + kChunks < job.depth) load(chunk + kChunks + own_chunk, stages[stage ^ 1]);
    add_stage<T>(sums, stages[stage]);
  }

  TILERY_UNROLL
  for (int half = 0; half < 2 * kTiles; ++half) {
    const int64_t position =
        first_output + warp_index() * kTiles * 16 + half * 8 + lane_index() / 4;
    if (position >= job.outputs) break;
    T* row = static_cast<T*>(job.out) + job.out_rows[position] * job.out_stride;
    TILERY_UNROLL
    for (int eighth = 0; eighth < kFilters / 8; ++eighth) {
      const float* pair = sums[half / 2][eighth] + half % 2 * 2;
      write_pair(job, row, first_filter + eighth * 8 + lane_index() % 4 * 2, pair[0], pair[1]);
    }
  }
}

template <class T>
struct PadChannels {
  const T* from;
  RowFinder rows;
  int64_t channels;
  int64_t channel_stride;
  int64_t padded_channels;
  T* to;

  TILERY_DEVICE void operator()(int64_t i) const {
    const int64_t channel = i % padded_channels;
    to[i] = channel < channels ? from[rows(i / padded_channels) + channel * channel_stride] : T{};
  }
};

template <class T>
void convolve_as(const Execution& execution, const Layout& layout, const SparseConv3dArgs& args) {
  const MapData& map = args.map.data();
  const auto padded = [&](const TensorView& tensor, int64_t offset) {
    const int axes = tensor.rank() - 1;
    for_each(execution, element_count(leading_axes(tensor.shape)) * layout.channels,
             PadChannels<T>{static_cast<const T*>(tensor.data),
                            {tensor, axes},
                            tensor.shape[axes],
                            tensor.strides[axes],
                            layout.channels,
                            execution.common<T>(offset)});
    return execution.common<std::byte>(offset);
  };
  const int64_t tap_bytes = layout.channels * int64_t{sizeof(T)};
  const int64_t filter_chunks = volume_of(map.kernel) * tap_bytes / 16;
  kChecks.in_range("on a GPU, the bytes of one filter times the rows at one voxel",
                   16 * filter_chunks * map.gpu->layers, 0, kInt32Max);
  ConvolveJob job{.features = static_cast<const std::byte*>(args.features.data),
                  .feature_stride = args.features.strides[0] * int64_t{sizeof(T)},
                  .weights = static_cast<const std::byte*>(args.weight.data),
                  .chunks_of_tap = Divisor(tap_bytes / 16),
                  .chunks_of_filter = Divisor(filter_chunks),
                  .depth = static_cast<int>(filter_chunks * map.gpu->layers),
                  .neighbours = map.gpu->neighbours.data(),
                  .out_rows = map.gpu->out.rows.data(),
                  .outputs = map.out->count,
                  .filters = static_cast<int>(args.out.shape[1]),
                  .bias = args.bias,
                  .relu = args.relu,
                  .out = args.out.data,
                  .out_stride = args.out.strides[0],
                  .out_in_pairs = is_in_chunks(args.out)};
  if (!is_in_chunks(args.features)) {
    job.features = padded(args.features, layout.features);
    job.feature_stride = tap_bytes;
  }
  if (!is_in_chunks(args.weight) || args.weight.strides != dense_strides(args.weight.shape)) {
    job.weights = padded(args.weight, layout.weights);
  }
  const auto launch_for = [&]<int kFilters>() {
    launch(execution, convolve_block<T, kFilters>,
           {layout.blocks * ceil_div(job.filters, kFilters), kThreads,
            kStages * sizeof(Stage<kFilters>)},
           job);
  };
  if (layout.filters == 16) return launch_for.template operator()<16>();
  if (layout.filters == 32) return launch_for.template operator()<32>();
  launch_for.template operator()<64>();
}

}  // namespace

void convolve(const Execution& execution, const Layout& layout, const SparseConv3dArgs& args) {
  execution.use_kept_memory();
  with_float_type(args.features.dtype,
                  [&]<class T>(T) { convolve_as<T>(execution, layout, args); });
}

}  // namespace tilery::ops::sparse_conv3d::cuda
