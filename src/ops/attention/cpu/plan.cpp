// A CPU's kernels, and their blocks, from the target's caches.
#include <numeric>
#include <utility>

#include "ops/attention/plan.hpp"

namespace tilery::ops::attention {
namespace {

// Every thread has its own scratch, so on the largest CPUs a few queries could need far more memory
// than they take themselves. The workspace aims for 60 MB, or a few times their size.
int64_t scratch_budget(const AttentionPlan& plan, int64_t row_bytes) {
  constexpr int64_t kSmallWorkspace = 60'000'000;
  const AttentionProblem& problem = plan.problem;
  const int64_t queries = std::reduce(problem.q_lens.begin(), problem.q_lens.end(), int64_t{0});
  const int64_t workspace =
      greater(kSmallWorkspace, saturating_product(queries, problem.q_heads, 2 * row_bytes));
  return (workspace - plan.common_bytes) / (plan.tiling.tiles.back().core + 1);
}

CpuKernels kernels_for(const AttentionPlan& plan, int64_t rows) {
  const AttentionProblem& problem = plan.problem;
  const auto choose = [&](DType cache) -> const CpuKernel* {
    if (problem.cache_dtype.value_or(cache) != cache) return nullptr;
    return &choose_cpu_kernel({problem.dtype, cache == DType::int8, problem.head_dim, rows},
                              plan.tiling.target);
  };
  return {choose(problem.dtype), choose(DType::int8)};
}

// That of the costliest tile comes first.
void name_kernels(AttentionPlan& plan) {
  const std::vector<Tile>& tiles = plan.tiling.tiles;
  if (tiles.empty()) return plan.add_kernel(kernels_for(plan, kStripRows).usual());
  const auto kernels_of = [&](const Tile& tile) {
    return plan.requests[tile.box.begin[kRequest]].kernels;
  };
  plan.add_kernel(kernels_of(*std::ranges::max_element(tiles, {}, &Tile::cost)).usual());
  CpuKernels last;
  for (const Tile& tile : tiles) {
    if (std::exchange(last, kernels_of(tile)) == kernels_of(tile)) continue;
    for (const CpuKernel* kernel : {last.for_floats, last.for_int8}) {
      if (kernel != nullptr) plan.add_kernel(*kernel);
    }
  }
}

}  // namespace

void choose_cpu_kernels(AttentionPlan& plan) {
  const AttentionProblem& problem = plan.problem;
  const int64_t group = problem.q_heads / problem.kv_heads;
  // No kernel tells apart requests that have too many rows to decode.
  std::array<std::optional<CpuKernels>, kMaxDecodeRows + 2> by_rows;
  for (size_t i = 0; i < plan.requests.size(); ++i) {
    RequestLayout& request = plan.requests[i];
    const int64_t rows = problem.q_lens[i] * group;
    std::optional<CpuKernels>& known = by_rows[lesser(rows, kMaxDecodeRows + 1)];
    request.kernels = known ? *known : known.emplace(kernels_for(plan, rows));
    request.decode_rows = request.kernels.usual().method.rows_together > 0 ? rows : 0;
  }
}

void lay_out_cpu_scratch(AttentionPlan& plan) {
  name_kernels(plan);
  const AttentionProblem& problem = plan.problem;
  const Target& target = plan.tiling.target;
  const int64_t group = problem.q_heads / problem.kv_heads;
  const int64_t query_bytes = 4 * padded(problem.head_dim);
  const int64_t state_bytes = 4 * row_stride(value_dim_of(problem));

  int64_t prefill_rows = 0;
  int64_t most_decode_rows = 0;
  bool chunked = false;
  for (size_t i = 0; i < plan.requests.size(); ++i) {
    const RequestLayout& request = plan.requests[i];
    most_decode_rows = greater(most_decode_rows, request.decode_rows);
    chunked |= problem.kv_lens[i] > request.chunk_keys;
  }
  // Decode pads a head's rows to whole register tiles, and none of those takes it past the next 4.
  const int64_t decode_slots = round_up(most_decode_rows, 4) * problem.kv_heads;
  for (const Tile& tile : plan.tiling.tiles) {
    if (plan.requests[tile.box.begin[kRequest]].decode_rows > 0) continue;
    prefill_rows = greater(prefill_rows, along(tile.box, kQuery).size() * group);
  }

  ScratchLayout& layout = plan.scratch;
  // A strip's weights are read once for every few value elements, so they must stay in L1.
  layout.key_block =
      kMaxPrefillKeys * kStripRows * 4 <= target.bytes_of("l1") / 2 ? kMaxPrefillKeys : 64;
  // Half of L2 holds a block's queries and sums. More rows would mean fewer passes over the keys.
  int64_t most_rows = target.bytes_of("l2") / 2 / (query_bytes + state_bytes);
  if (prefill_rows > kStripRows) {
    const int64_t row_bytes = query_bytes + (chunked ? 2 : 1) * state_bytes + kRowStatisticsBytes;
    const int64_t key_bytes = layout.key_block * (query_bytes + state_bytes + 4 * kStripRows);
    most_rows = lesser(most_rows, (scratch_budget(plan, row_bytes) - key_bytes) / row_bytes);
  }
  layout.row_block = lesser(clamp(round_down(most_rows, kStripRows), kStripRows, 64 * kStripRows),
                            round_up(prefill_rows, kStripRows));
  plan.tiling.block = {1, group, greater(layout.row_block / group, 1), layout.key_block};

  const int64_t rows = greater(layout.row_block, decode_slots);
  layout.queries = plan.add_scratch("queries", rows * query_bytes);
  layout.sums = plan.add_scratch("sums", rows * state_bytes);
  layout.statistics = plan.add_scratch("statistics", greater(layout.row_block * kRowStatisticsBytes,
                                                             decode_slots * kSlotStatisticsBytes));
  if (prefill_rows > 0) {
    layout.keys = plan.add_scratch("keys", layout.key_block * 4 * row_stride(problem.head_dim));
    layout.values = plan.add_scratch("values", (layout.key_block + 1) * state_bytes);
  }
  const int64_t strip_scores = prefill_rows > 0 ? layout.key_block * kStripRows : 0;
  layout.scores = plan.add_scratch("scores", 4 * greater(strip_scores, decode_slots * kDecodeKeys));
  layout.states = plan.add_scratch("states", kWidestLanes * state_bytes);
  if (chunked) layout.folded = plan.add_scratch("folded states", greater(rows, 1) * state_bytes);
}

}  // namespace tilery::ops::attention
