// Whatever tensor cores cannot take: float32, an int8 cache, any head size, any alignment.
// A warp takes one row. Each lane scores one key of 32; then each sums its own columns of them all.
#include "ops/attention/cuda/job.cuh"

namespace tilery::ops::attention::cuda {
namespace {

static_assert(kKeysByRows == kWarp);

template <class Combine>
TILERY_DEVICE float over_warp(float value, const Combine& combine) {
  for (int step = 1; step < kWarp; step *= 2) {
    value = combine(value, __shfl_xor_sync(kAllLanes, value, step));
  }
  return value;
}

TILERY_DEVICE void attend_to_columns(const Job& job, const Task& task, int query, int head,
                                     int first_column) {
  auto& weighed = reinterpret_cast<ByRowsMemory*>(shared_memory())->weighed;
  const int lane = lane_index();
  const int kv_head = job.group.quotient(head);
  const std::byte* q = job.q.at(task.q_outer, query, head);
  const auto scale_of = [&](const Rows& scales, int key) {
    return scales.data != nullptr ? *task.cached<float>(job, scales, key, kv_head) : 1;
  };
  float sums[kColumnsOfLane] = {};
  float peak = kNothing;
  float total = 0;
  const Keys seen = task.seen_by(job, query);
  for (int first = seen.begin; first < seen.end; first += kWarp) {
    const int key = first + lane;
    const std::byte* k = key < seen.end ? task.cached(job, job.k, key, kv_head) : nullptr;
    float dot = kNaN;  // If the page is bad.
    if (k != nullptr) {
      dot = 0;
      for (int i = 0; i < job.head_dim; ++i) {
        dot = fmaf(load_float(job.dtype, q, i), load_float(job.cache_dtype, k, i), dot);
      }
      dot *= scale_of(job.k_scale, key);
    }
    const float score = key < seen.end ? task.score_of(job, dot, query, head, key) : kNothing;
    const float highest =
        fmaxf(peak, over_warp(score, [](float a, float b) { return fmaxf(a, b); }));
    const float base = highest == kNothing ? 0 : highest;
    const float shrink = exp2f(peak - base);
    const float weight = exp2f(score - base);
    peak = highest;
    total = fmaf(total, shrink, weight);

    __syncwarp();
    weighed[lane] =
        score == kNothing || k == nullptr
            ? Weighed{nullptr, 0}
            : Weighed{task.cached(job, job.v, key, kv_head), weight * scale_of(job.v_scale, key)};
    __syncwarp();
    TILERY_UNROLL
    for (int i = 0; i < kColumnsOfLane; ++i) {
      const int column = first_column + i * kWarp + lane;
      float part = 0;
      for (int j = 0; j < kWarp && column < job.value_dim; ++j) {
        if (weighed[j].values == nullptr) continue;
        part =
            fmaf(weighed[j].weight, load_float(job.cache_dtype, weighed[j].values, column), part);
      }
      sums[i] = fmaf(sums[i], shrink, part);
    }
  }
  total = over_warp(total, [](float a, float b) { return a + b; });
  const float factor = task.finish(job, query, head, peak, total, lane == 0);
  TILERY_UNROLL
  for (int i = 0; i < kColumnsOfLane; ++i) {
    const int column = first_column + i * kWarp + lane;
    if (column >= job.value_dim) break;
    store_float(job.dtype, job.out.at(task.q_outer, query, head), column, sums[i] * factor);
  }
}

TILERY_DEVICE bool has_finite_result(const Job& job, const Task& task, int query, int head) {
  bool finite = true;
  for (int column = lane_index(); column < job.value_dim; column += kWarp) {
    finite &= is_finite(load_float(job.dtype, job.out.at(task.q_outer, query, head), column));
  }
  return !__any_sync(kAllLanes, !finite);
}

// Left to itself, ptxas keeps to the registers that allow 32 blocks, and spills.
template <bool kRedo>
__global__ void __launch_bounds__(kWarp, 20) attend_to_rows(const __grid_constant__ Job job) {
  if (kRedo && job.notes->has_result_to_redo == 0) return;
  const int heads = job.cuts.kv_heads * job.group.value();
  for (int64_t row = blockIdx.x; row < total_of(job, &Work::queries) * heads; row += gridDim.x) {
    const Task task = Task::holding(job, &Work::queries, row / heads);
    const auto query = static_cast<int>(row / heads - task.before.queries);
    const auto head = static_cast<int>(row % heads);
    if (kRedo && has_finite_result(job, task, query, head)) continue;
    for (int column = 0; column < job.value_dim; column += kColumnsOfLane * kWarp) {
      attend_to_columns(job, task, query, head, column);
    }
  }
}

Grid grid_for(const Job& job, const Work& most, int64_t most_blocks) {
  const int64_t rows = saturating_product(most.queries, job.cuts.kv_heads, job.group.value());
  return {lesser(rows, most_blocks), kWarp, sizeof(ByRowsMemory)};
}

}  // namespace

void attend_by_rows(const Queue& queue, const Job& job, const Work& most) {
  launch(queue, attend_to_rows<false>, grid_for(job, most, 1 << 20), job);
}

// Few blocks, because they nearly always have nothing to do.
void redo_by_rows(const Queue& queue, const Job& job, const Work& most) {
  launch(queue, attend_to_rows<true>, grid_for(job, most, 1024), job);
}

}  // namespace tilery::ops::attention::cuda
