// A CPU's kernels, and their blocks, from the target's caches.
#include <numeric>
#include <utility>

#include "ops/attention/plan.hpp"

namespace tilery::ops::attention {
namespace {

// Ending a chunk costs about 1% of 512 keys in decode, and of 2048 in prefill. Decode may have only
// keys to share out, so it needs chunks enough for the largest CPUs.
constexpr KeyChunks kDecodeChunks{.shift = 9, .octave_bits = 7};
constexpr KeyChunks kPrefillChunks{.shift = 11, .octave_bits = 4};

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

CpuKernels kernels_for(const AttentionPlan& plan, int64_t rows, bool wants_decode) {
  const AttentionProblem& problem = plan.problem;
  const auto choose = [&](bool int8_cache) -> const CpuKernel* {
    if (problem.cache_dtype && (problem.cache_dtype == DType::int8) != int8_cache) return nullptr;
    return &choose_cpu_kernel({problem.dtype, int8_cache, problem.head_dim, rows, wants_decode},
                              plan.tiling.target);
  };
  return {choose(false), choose(true)};
}

// The others may be padding, which must not change a request's kernel.
int64_t seeing_queries(const Region& region) {
  if (region.box.end[kQuery] <= 1) return region.box.end[kQuery];
  const Box seeing = shrink_to_band(region.box, region.band.value_or(Band{}));
  return is_empty(seeing, kRank) ? 0 : along(seeing, kQuery).size();
}

// That of the costliest tile comes first.
void name_kernels(AttentionPlan& plan) {
  const std::vector<Tile>& tiles = plan.tiling.tiles;
  if (tiles.empty()) return plan.add_kernel(kernels_for(plan, kInt32Max, false).usual());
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
  const int64_t most_rows =
      2 * int64_t{vector_bytes_of(best_isa_with(plan.tiling.target.features))};
  const int64_t most_queries = clamp(most_rows / group, kMaxDraftQueries, kMaxDecodeRows);
  // No kernel tells apart requests with more rows, but by `wants_decode`.
  std::array<std::optional<CpuKernels>, kMaxDecodeRows + 3> known_kernels;
  for (size_t i = 0; i < plan.requests.size(); ++i) {
    RequestLayout& request = plan.requests[i];
    const Region& region = plan.tiling.space.regions[i];
    const int64_t queries = seeing_queries(region);
    const int64_t rows = queries * group;
    const bool is_prefix = i == problem.q_lens.size();
    const bool wants_decode = !is_prefix && (problem.invariant || queries <= most_queries);
    std::optional<CpuKernels>& known =
        known_kernels[rows <= kMaxDecodeRows ? rows : kMaxDecodeRows + 1 + int{wants_decode}];
    request.kernels = known ? *known : known.emplace(kernels_for(plan, rows, wants_decode));
    request.decode_rows = request.kernels.usual().method.decodes() ? rows : 0;
    request.chunks = request.decode_rows > 0 ? kDecodeChunks : kPrefillChunks;
    request.chunks.origin = is_prefix ? 0 : kv_origin_of(problem, static_cast<int64_t>(i));
  }
}

void lay_out_cpu_scratch(AttentionPlan& plan) {
  name_kernels(plan);
  const AttentionProblem& problem = plan.problem;
  const Target& target = plan.tiling.target;
  const int64_t group = problem.q_heads / problem.kv_heads;
  const int64_t query_bytes = 4 * padded(problem.head_dim);
  const int64_t state_bytes = 4 * row_stride(value_dim_of(problem));

  // The most that any tile has: of rows to one head in prefill, and of slots in decode.
  int64_t prefill_rows = 0;
  int64_t direct_slots = 0;
  int64_t staged_slots = 0;
  bool chunked = !plan.merges.empty();
  for (const Tile& tile : plan.tiling.tiles) {
    const RequestLayout& request = plan.requests[tile.box.begin[kRequest]];
    const int64_t rows = along(tile.box, kQuery).size() * group;
    chunked = chunked || request.chunks.chunks_of(along(tile.box, kKey)).size() > 1;
    if (request.decode_rows == 0) {
      prefill_rows = greater(prefill_rows, rows);
      continue;
    }
    // A head's rows are padded to whole register tiles, and none of those takes it past the next 4.
    int64_t& slots = request.kernels.usual().method.is_staged() ? staged_slots : direct_slots;
    const int64_t padded_rows = request.decode_rows <= kMaxDirectRows ? request.decode_rows : rows;
    slots = greater(slots, saturating_product(round_up(padded_rows, 4), problem.kv_heads));
  }

  ScratchLayout& layout = plan.scratch;
  layout.follows_long_streams =
      target.core_family == "zen" && best_isa_with(target.features) == Isa::avx2;
  // A strip's weights are read once for every few value elements, so they must stay in L1.
  layout.key_block =
      kMaxPrefillKeys * kStripRows * 4 <= target.bytes_of("l1") / 2 ? kMaxPrefillKeys : 64;
  // Half of L2 holds a block's queries and sums. More rows would mean fewer passes over the keys.
  int64_t most_rows = target.bytes_of("l2") / 2 / (query_bytes + state_bytes);
  if (greater(prefill_rows, staged_slots) > kStripRows) {
    const int64_t row_bytes =
        query_bytes + (chunked ? 2 : 1) * state_bytes +
        (staged_slots > 0 ? kSlotStatisticsBytes + 4 * kDecodeKeys : kRowStatisticsBytes);
    const int64_t key_bytes = layout.key_block * (query_bytes + state_bytes + 4 * kStripRows);
    most_rows = lesser(most_rows, (scratch_budget(plan, row_bytes) - key_bytes) / row_bytes);
  }
  layout.row_block = lesser(clamp(round_down(most_rows, kStripRows), kStripRows, 64 * kStripRows),
                            round_up(prefill_rows, kStripRows));
  plan.tiling.block = {1, group, greater(layout.row_block / group, 1), layout.key_block};

  layout.slots = lesser(clamp(round_down(most_rows, 4), 16, 64 * kStripRows), staged_slots);
  const int64_t decode_slots = greater(direct_slots, layout.slots);
  const int64_t rows = greater(layout.row_block, decode_slots);
  layout.queries = plan.add_scratch("queries", rows * query_bytes);
  layout.sums = plan.add_scratch("sums", rows * state_bytes);
  layout.statistics = plan.add_scratch("statistics", greater(layout.row_block * kRowStatisticsBytes,
                                                             decode_slots * kSlotStatisticsBytes));
  if (prefill_rows > 0) {
    layout.keys = plan.add_scratch("keys", layout.key_block * 4 * row_stride(problem.head_dim));
    layout.values = plan.add_scratch("values", (layout.key_block + 1) * state_bytes);
  }
  if (staged_slots > 0)
    layout.staged =
        plan.add_scratch("staged keys", kDecodeKeys * greater(query_bytes, state_bytes));
  const int64_t strip_scores = prefill_rows > 0 ? layout.key_block * kStripRows : 0;
  layout.scores = plan.add_scratch("scores", 4 * greater(strip_scores, decode_slots * kDecodeKeys));
  layout.states = plan.add_scratch("states", kWidestLanes * state_bytes);
  if (chunked) layout.folded = plan.add_scratch("folded states", greater(rows, 1) * state_bytes);
}

}  // namespace tilery::ops::attention
