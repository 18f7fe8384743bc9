// A thread block takes some rows of one KV head through all the keys that they see.
//
// V loads while K is multiplied, and the next K while V is. The address of each key's row is found
// once, a step ahead, and kept in shared memory, so that pages cost the copies nothing.
#include "ops/attention/cuda/warp_rows.cuh"

namespace tilery::ops::attention::cuda {
namespace {

// Two tiles to a warp halve the reads of shared memory, but leave no registers for anything else.
template <int kHead, bool kEdits>
constexpr int kTilesOfWarp = kHead <= 128 && !kEdits ? 2 : 1;

template <int kHead, bool kEdits>
constexpr int kPrefillThreads =
    prefill_rows(kHead) / kMmaRows / kTilesOfWarp<kHead, kEdits> * kWarp;

template <class T, int kHead, bool kEdits>
__global__ void __launch_bounds__(kPrefillThreads<kHead, kEdits>)
    prefill_block(const __grid_constant__ Job job) {
  constexpr int kRows = prefill_rows(kHead);
  constexpr int kKeys = prefill_keys(kHead);
  constexpr int kTiles = kTilesOfWarp<kHead, kEdits>;
  constexpr int kThreads = kPrefillThreads<kHead, kEdits>;
  static_assert(sizeof(Task) == sizeof(PlacedRequest));
  static_assert(kRows == 2 * kKeys && kRows <= kThreads);
  if (blockIdx.x >= total_of(job, &Work::prefill_blocks)) return;
  auto& memory = *reinterpret_cast<PrefillMemory<kHead, Task>*>(shared_memory());
  const Task& task = memory.task;
  const int thread = thread_index();
  if (warp_index() == 0) {
    const Task found = Task::holding(job, &Work::prefill_blocks, blockIdx.x);
    if (thread == 0) memory.task = found;
  }
  __syncthreads();

  // The last rows go first, because under a causal mask they take longest.
  const int index = static_cast<int>(blockIdx.x - task.before.prefill_blocks);
  const int kv_head = index % job.cuts.kv_heads;
  const int all_rows = task.q_len * job.group.value();
  const int first_row = ((all_rows - 1) / kRows - index / job.cuts.kv_heads) * kRows;
  const int rows = all_rows - first_row < kRows ? all_rows - first_row : kRows;
  const Keys earliest = task.seen_by(job, job.group.quotient(first_row));
  const Keys latest = task.seen_by(job, job.group.quotient(first_row + rows - 1));
  const int warp_row = warp_index() * kTiles * kMmaRows;

  const auto address_in = [&](const Rows& tensor, int row) {
    const int query = job.group.quotient(first_row + row);
    return tensor.at(task.q_outer, query, (kv_head - query) * job.group.value() + first_row + row);
  };
  const auto find_addresses = [&](int first_key, int turn) {
    if (thread >= 2 * kKeys) return;
    const int key = first_key + thread % kKeys;
    memory.addresses[turn][thread] =
        key < latest.end ? task.cached_or_nan(job, thread < kKeys ? job.k : job.v, key, kv_head)
                         : nullptr;
  };
  const auto load_keys = [&](int turn) {
    load_rows<kHead, kKeys, kThreads>(memory.keys[0], memory.addresses[turn], job.head_dim, thread);
    commit_copies();
  };

  if (thread < kRows)
    memory.addresses[1][thread] = thread < rows ? address_in(job.q, thread) : nullptr;
  find_addresses(earliest.begin, 0);
  __syncthreads();
  load_rows<kHead, kRows, kThreads>(memory.queries[0], memory.addresses[1], job.head_dim, thread);
  load_keys(0);

  WarpRows<T, kHead, kTiles, kKeys> warp;
  for (int key = earliest.begin, turn = 0; key < latest.end; key += kKeys, turn ^= 1) {
    wait_for_copies<0>();
    __syncthreads();
    load_rows<kHead, kKeys, kThreads>(memory.values[0], memory.addresses[turn] + kKeys,
                                      job.value_dim, thread);
    commit_copies();
    find_addresses(key + kKeys, turn ^ 1);
    warp.multiply_keys(memory.queries[warp_row], memory.keys[0]);

    wait_for_copies<0>();
    __syncthreads();
    load_keys(turn ^ 1);
    if (kEdits || key < latest.begin || key + kKeys > earliest.end) {
      warp.template hide_keys<kEdits>(job, task, kv_head, first_row + warp_row, key, latest.end);
    }
    warp.weigh(kEdits ? 1 : job.scores.scale);
    warp.add_values(memory.values[0]);
  }
  wait_for_copies<0>();
  __syncthreads();

  // Results pass through shared memory, to be written in whole chunks.
  warp.add_up_totals();
  warp.for_each_half([&](int tile, int half) {
    const int row = warp_row + warp.row_of(tile, half);
    if (row >= rows) return;
    const int query = job.group.quotient(first_row + row);
    const int head = (kv_head - query) * job.group.value() + first_row + row;
    const float factor = task.finish(job, query, head, warp.peaks[tile][half],
                                     warp.totals[tile][half], thread % 4 == 0);
    float all = 0;
    warp.for_each_pair(tile, half, [&](int column, float first, float second) {
      all += first + second;
      *reinterpret_cast<uint32_t*>(memory.queries[row] + 2 * column) =
          pack<T>(first * factor, second * factor);
    });
    if (!is_finite(all)) set_flag(&job.notes->has_result_to_redo);
  });
  __syncthreads();
  constexpr int kChunks = kHead / 8;
  const int chunk = thread % kChunks;
  if (chunk * 8 >= job.value_dim) return;
  for (int row = thread / kChunks; row < rows; row += kThreads / kChunks) {
    reinterpret_cast<Chunk*>(address_in(job.out, row))[chunk] =
        reinterpret_cast<const Chunk*>(memory.queries[row])[chunk];
  }
}

template <class T, int kHead, bool kEdits>
void launch_prefill(const Queue& queue, const Job& job, int64_t blocks) {
  launch(queue, prefill_block<T, kHead, kEdits>,
         {blocks, kPrefillThreads<kHead, kEdits>, sizeof(PrefillMemory<kHead, Task>)}, job);
}

}  // namespace

void prefill(const Queue& queue, const Job& job, const Work& most) {
  with_mma_types(job, [&]<class T, class Head>(T, Head) {
    // With one tile to a warp anyway, the widest heads would gain little from a second kernel.
    constexpr bool kWidest = Head::value == kWidestHead;
    if (job.edits_scores())
      return launch_prefill<T, Head::value, true>(queue, job, most.prefill_blocks);
    launch_prefill<T, Head::value, kWidest>(queue, job, most.prefill_blocks);
  });
}

}  // namespace tilery::ops::attention::cuda
