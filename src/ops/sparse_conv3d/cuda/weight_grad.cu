// A thread block sums 64 filters by 64 channels of one tap, over one part of the outputs. It lists
// the live pairs first, in order, because most are not. A second kernel adds the parts in order,
// so there are no atomics. The bias is one more tap, which pairs every output with a feature of 1.
#include "ops/sparse_conv3d/cuda/neighbours.cuh"

namespace tilery::ops::sparse_conv3d::cuda {
namespace {

using namespace gpu;

constexpr int kThreadsAcross = 16;
constexpr int kOwn = kGradSide / kThreadsAcross;  // A thread has so many filters by channels.
static_assert(kThreadsAcross * kThreadsAcross == kGradThreads);

struct GradJob {
  WeightGradLayout layout;
  Neighbours map;
  Matrix features;
  Matrix grad_out;
  int channels;
  int filters;
  float* sums;

  TILERY_DEVICE float& sum_at(int64_t part, int64_t filter, int64_t tap, int64_t channel) const {
    return sums[((part * filters + filter) * (map.taps + 1) + tap) * greater(channels, 1) +
                channel];
  }
};

// Lists the pairs of the threads whose `input` is live, and returns how many there are.
TILERY_DEVICE int list_pairs(GradStage& stage, int32_t input, int32_t output) {
  const unsigned live = __ballot_sync(kAllLanes, input >= 0);
  __syncthreads();
  if (lane_index() == 0) stage.live[warp_index()] = __popc(live);
  __syncthreads();
  int place = __popc(live & ((1U << lane_index()) - 1));
  int count = 0;
  for (int warp = 0; warp < kGradThreads / kWarp; ++warp) {
    if (warp < warp_index()) place += stage.live[warp];
    count += stage.live[warp];
  }
  if (input >= 0) {
    stage.inputs[place] = input;
    stage.outputs[place] = output;
  }
  return count;
}

TILERY_DEVICE void add_pairs(float (&sums)[kOwn][kOwn], const GradStage& stage, int pairs) {
  for (int pair = 0; pair < pairs; ++pair) {
    TILERY_UNROLL
    for (int i = 0; i < kOwn * kOwn; ++i) {
      float& sum = sums[i / kOwn][i % kOwn];
      sum = fmaf(stage.grads[pair][thread_index() / kThreadsAcross * kOwn + i / kOwn],
                 stage.features[pair][thread_index() % kThreadsAcross * kOwn + i % kOwn], sum);
    }
  }
}

__global__ void __launch_bounds__(kGradThreads) add_up_part(const __grid_constant__ GradJob job) {
  auto& stage = *reinterpret_cast<GradStage*>(shared_memory());
  auto block = static_cast<int>(blockIdx.x);
  const auto take = [&](int64_t count) {
    const int index = block % static_cast<int>(count);
    block /= static_cast<int>(count);
    return index;
  };
  const int first_channel = take(job.layout.channel_blocks) * kGradSide;
  const int part = take(job.layout.parts);
  const int first_filter = take(ceil_div(job.filters, kGradSide)) * kGradSide;
  const int tap = block;
  const bool is_bias = tap == job.map.taps;
  if (is_bias && first_channel > 0) return;

  const auto load = [&](int first_pair, int pairs) {
    for (int i = thread_index(); i < pairs * kGradSide; i += kGradThreads) {
      const int pair = i / kGradSide;
      const int filter = first_filter + i % kGradSide;
      const int channel = first_channel + i % kGradSide;
      stage.grads[pair][i % kGradSide] =
          filter < job.filters ? job.grad_out.number(stage.outputs[first_pair + pair], filter) : 0;
      stage.features[pair][i % kGradSide] =
          is_bias || channel >= job.channels
              ? 1
              : job.features.number(stage.inputs[first_pair + pair], channel);
    }
  };
  float sums[kOwn][kOwn] = {};
  const int64_t end = lesser((part + 1) * job.layout.part_outputs, job.map.outputs);
  for (int64_t layer = 0; layer < (is_bias ? 1 : job.map.layers); ++layer) {
    for (int64_t first = part * job.layout.part_outputs; first < end; first += kGradThreads) {
      const int64_t position = first + thread_index();
      const int32_t output = position < end ? job.map.out_rows[position] : -1;
      const int32_t input = is_bias || output < 0 ? output : job.map.at(layer, tap, position);
      const int count = list_pairs(stage, input, output);
      for (int pair = 0; pair < count; pair += GradStage::kPairs) {
        const auto pairs = static_cast<int>(lesser(count - pair, GradStage::kPairs));
        __syncthreads();
        load(pair, pairs);
        __syncthreads();
        add_pairs(sums, stage, pairs);
      }
    }
  }
  TILERY_UNROLL
  for (int i = 0; i < kOwn * kOwn; ++i) {
    const int filter = first_filter + thread_index() / kThreadsAcross * kOwn + i / kOwn;
    const int channel = first_channel + thread_index() % kThreadsAcross * kOwn + i % kOwn;
    if (filter < job.filters && channel < (is_bias ? 1 : job.channels))
      job.sum_at(part, filter, tap, channel) = sums[i / kOwn][i % kOwn];
  }
}

// Writes [filters][taps][channels], from the sums of the taps that begin at `first_tap`.
struct AddParts {
  GradJob job;
  int64_t first_tap;
  int64_t taps;
  int64_t channels;
  void* to;

  TILERY_DEVICE void operator()(int64_t i) const {
    float sum = 0;
    for (int64_t part = 0; part < job.layout.parts; ++part)
      sum += job.sum_at(part, i / channels / taps, first_tap + i / channels % taps, i % channels);
    store_float(job.grad_out.dtype, to, i, sum);
  }
};

}  // namespace

void weight_grad(const Execution& execution, const WeightGradLayout& layout,
                 const SparseConv3dWeightGradArgs& args) {
  execution.use_kept_memory();
  const GradJob job{layout,
                    Neighbours(args.map.data()),
                    {args.features},
                    {args.grad_out},
                    static_cast<int>(args.features.shape[1]),
                    static_cast<int>(args.grad_out.shape[1]),
                    execution.common<float>(layout.sums)};
  launch(execution, add_up_part,
         {layout.blocks * layout.channel_blocks, kGradThreads, sizeof(GradStage)}, job);
  for_each(execution, element_count(args.grad_weight.shape),
           AddParts{job, 0, job.map.taps, job.channels, args.grad_weight.data});
  if (args.grad_bias)
    for_each(execution, job.filters, AddParts{job, job.map.taps, 1, 1, args.grad_bias->data});
}

}  // namespace tilery::ops::sparse_conv3d::cuda
