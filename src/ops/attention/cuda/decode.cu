// A thread block takes up to 16 rows of one KV head through one chunk of keys.
//
// Each warp has its own keys and its own pipeline of copies, so none waits for another until their
// states are folded. A second kernel folds the chunks. Both fold in a fixed order.
#include "ops/attention/cuda/warp_rows.cuh"

namespace tilery::ops::attention::cuda {
namespace {

constexpr int kKeys = kDecodeKeysOfWarp;
constexpr int kMergeThreads = 128;

struct Folded {
  float sum = 0;
  float peak = kNothing;
  float total = 0;
};

// One column of the states that begin `stride` floats apart, each with `size` sums. kAtOnce of them
// are loaded together, since each load may wait for memory.
template <int kAtOnce>
TILERY_DEVICE Folded fold(const float* states, int count, int64_t stride, int size, int column) {
  Folded folded;
  for (int first = 0; first < count; first += kAtOnce) {
    Folded parts[kAtOnce];
    float peak = folded.peak;
    TILERY_UNROLL
    for (int i = 0; i < kAtOnce; ++i) {
      const float* state = states + (first + i) * stride;
      if (first + i < count) parts[i] = {state[column], state[size], state[size + 1]};
      peak = fmaxf(peak, parts[i].peak);
    }
    const float base = peak == kNothing ? 0 : peak;
    const float decay = fast_exp2(folded.peak - base);
    folded = {folded.sum * decay, peak, folded.total * decay};
    TILERY_UNROLL
    for (const Folded& part : parts) {
      const float shrink = fast_exp2(part.peak - base);
      folded.sum = fmaf(part.sum, shrink, folded.sum);
      folded.total = fmaf(part.total, shrink, folded.total);
    }
  }
  return folded;
}

TILERY_DEVICE int chunks_of(const Task& task) {
  return task.kv_len <= task.chunk_keys ? 1 : (task.kv_len - 1) / task.chunk_keys + 1;
}

TILERY_DEVICE void write_result(const Job& job, const Task& task, int query, int head, int column,
                                const Folded& folded) {
  const float factor = task.finish(job, query, head, folded.peak, folded.total, column == 0);
  if (!is_finite(folded.sum)) set_flag(&job.notes->has_result_to_redo);
  store_float(job.dtype, job.out.at(task.q_outer, query, head), column, folded.sum * factor);
}

template <class T, int kHead>
TILERY_DEVICE void decode_chunk(const Job& job, int64_t block) {
  using Memory = DecodeMemory<kHead>;
  constexpr int kWarps = decode_warps(kHead);
  constexpr int kStep = kWarps * kKeys;
  auto& memory = *reinterpret_cast<Memory*>(shared_memory());
  auto& own = memory.warps[warp_index()];
  const int thread = thread_index();
  const int lane = lane_index();

  // Heads vary fastest, so that blocks that run together read whole pages.
  const Task task = Task::holding(job, &Work::decode_blocks, block);
  const int group = job.group.value();
  const int all_rows = task.q_len * group;
  const int row_blocks = (all_rows - 1) / kMmaRows + 1;
  const int index = static_cast<int>(block - task.before.decode_blocks);
  const int kv_head = index % job.cuts.kv_heads;
  const int first_row = index / job.cuts.kv_heads % row_blocks * kMmaRows;
  const int chunk = index / job.cuts.kv_heads / row_blocks;
  const int rows = static_cast<int>(lesser(all_rows - first_row, kMmaRows));
  const Keys earliest = task.seen_by(job, job.group.quotient(first_row));
  const Keys latest = task.seen_by(job, job.group.quotient(first_row + rows - 1));
  const int64_t chunk_begin = int64_t{chunk} * task.chunk_keys;
  const int end = static_cast<int>(lesser(chunk_begin + task.chunk_keys, latest.end));
  const int begin = static_cast<int>(greater(chunk_begin, earliest.begin)) + warp_index() * kKeys;

  const auto head_of = [&](int row) {
    return kv_head * group + job.group.remainder(first_row + row);
  };
  const auto query_of = [&](int row) { return job.group.quotient(first_row + row); };
  // Keys are counted from `begin`, which keeps them within an int.
  const int keys = end - begin;
  const auto address_for = [&](int first) {
    const int key = first + lane % kKeys;
    return key < keys ? task.cached_or_nan(job, lane < kKeys ? job.k : job.v, begin + key, kv_head)
                      : nullptr;
  };
  const auto load = [&](int first, const std::byte* address, int stage) {
    __syncwarp();
    if (first < keys) {
      own.addresses[lane] = address;
      __syncwarp();
      load_rows<kHead, kKeys, kWarp>(own.stages[stage].keys[0], own.addresses, job.head_dim, lane);
      load_rows<kHead, kKeys, kWarp>(own.stages[stage].values[0], own.addresses + kKeys,
                                     job.value_dim, lane);
    }
    commit_copies();
  };

  if (thread < kMmaRows) {
    memory.query_addresses[thread] =
        thread < rows ? job.q.at(task.q_outer, query_of(thread), head_of(thread)) : nullptr;
  }
  __syncthreads();
  load_rows<kHead, kMmaRows, kWarps * kWarp>(memory.queries[0], memory.query_addresses,
                                             job.head_dim, thread);
  commit_copies();
  for (int stage = 0; stage < kDecodeStages; ++stage)
    load(stage * kStep, address_for(stage * kStep), stage);
  wait_for_copies<kDecodeStages>();
  __syncthreads();

  WarpRows<T, kHead, 1, kKeys> warp;
  const bool edits = job.edits_scores();
  const int seen_by_all_until = static_cast<int>(lesser(end, earliest.end));
  for (int first = 0, stage = 0; first < keys;
       first += kStep, stage = (stage + 1) % kDecodeStages) {
    // The page table is read while the copies are awaited.
    const std::byte* later = address_for(first + kDecodeStages * kStep);
    wait_for_copies<kDecodeStages - 1>();
    __syncwarp();
    warp.multiply_keys(memory.queries[0], own.stages[stage].keys[0]);
    const int key = begin + first;
    if (edits) {
      warp.template hide_keys<true>(job, task, kv_head, first_row, key, end);
    } else if (key < latest.begin || key + kKeys > seen_by_all_until) {
      warp.template hide_keys<false>(job, task, kv_head, first_row, key, end);
    }
    warp.weigh(edits ? 1 : job.scores.scale);
    warp.add_values(own.stages[stage].values[0]);
    load(first + kDecodeStages * kStep, later, stage);
  }

  warp.add_up_totals();
  warp.for_each_half([&](int tile, int half) {
    float* state = own.states[warp.row_of(tile, half)];
    warp.for_each_pair(tile, half, [&](int column, float first, float second) {
      state[column] = first;
      state[column + 1] = second;
    });
    if (lane % 4 != 0) return;
    state[kHead] = warp.peaks[tile][half];
    state[kHead + 1] = warp.totals[tile][half];
  });
  __syncthreads();

  const int chunks = chunks_of(task);
  for (int i = thread; i < rows * kHead; i += kWarps * kWarp) {
    const int row = i / kHead;
    const int column = i % kHead;
    if (column >= job.value_dim) continue;
    const Folded folded = fold<kWarps>(memory.warps[0].states[row], kWarps,
                                       sizeof own / sizeof(float), kHead, column);
    if (chunks == 1) {
      write_result(job, task, query_of(row), head_of(row), column, folded);
      continue;
    }
    const int64_t merged_row = int64_t{kv_head} * all_rows + first_row + row;
    float* state = job.states +
                   (task.before.states + merged_row * chunks + chunk) * state_floats(job.value_dim);
    state[column] = folded.sum;
    if (column != 0) continue;
    state[job.value_dim] = folded.peak;
    state[job.value_dim + 1] = folded.total;
  }
}

template <class T, int kHead>
__global__ void __launch_bounds__(decode_warps(kHead) * kWarp)
    decode_chunks(const __grid_constant__ Job job) {
  for (int64_t block = blockIdx.x; block < total_of(job, &Work::decode_blocks);
       block += gridDim.x) {
    decode_chunk<T, kHead>(job, block);
  }
}

__global__ void __launch_bounds__(kMergeThreads) merge_chunks(const __grid_constant__ Job job) {
  for (int64_t block = blockIdx.x; block < total_of(job, &Work::merged_rows); block += gridDim.x) {
    const Task task = Task::holding(job, &Work::merged_rows, block);
    const int merged_row = static_cast<int>(block - task.before.merged_rows);
    const int all_rows = task.q_len * job.group.value();
    const int row = merged_row % all_rows;
    const int head = merged_row / all_rows * job.group.value() + job.group.remainder(row);
    const int chunks = chunks_of(task);
    const int64_t stride = state_floats(job.value_dim);
    const float* states = job.states + (task.before.states + int64_t{merged_row} * chunks) * stride;
    for (int column = thread_index(); column < job.value_dim; column += kMergeThreads) {
      write_result(job, task, job.group.quotient(row), head, column,
                   fold<16>(states, chunks, stride, job.value_dim, column));
    }
  }
}

}  // namespace

void decode(const Queue& queue, const Job& job, const Work& most) {
  // Bounds may be far above the truth, and even a block with nothing to do takes time.
  constexpr int64_t kMostBlocks = 8192;
  with_mma_types(job, [&]<class T, class Head>(T, Head) {
    launch(queue, decode_chunks<T, Head::value>,
           {lesser(most.decode_blocks, kMostBlocks), decode_warps(Head::value) * kWarp,
            sizeof(DecodeMemory<Head::value>)},
           job);
  });
  launch(queue, merge_chunks, {lesser(most.merged_rows, kMostBlocks), kMergeThreads}, job);
}

}  // namespace tilery::ops::attention::cuda
