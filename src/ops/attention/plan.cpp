// Lays all the work on one line, by request, KV head, block of queries and chunk of keys, and cuts
// the line into runs of equal cost. Keys come last, so they are cut only at the two ends of a run.
#include "ops/attention/plan.hpp"

#include <cmath>
#include <numeric>

#include "plan/split.hpp"

namespace tilery::ops::attention {
namespace {

enum GridAxis : uint8_t { kKvHead, kQueryBlock, kChunk, kGridRank };

// Multiply-adds that take about as long as waking a thread.
constexpr double kThreadCost = 500'000;

// For lengths and heads, which are below 2^31. On some CPUs, dividing in 64 bits would be a third
// of the time that planning takes.
int64_t short_div(int64_t n, int64_t step) {
  return static_cast<uint32_t>(n) / static_cast<uint32_t>(step);
}
int64_t short_ceil_div(int64_t n, int64_t step) { return short_div(n + step - 1, step); }

// Looks only at the request itself, which is what keeps its bits the same in any batch.
int64_t cpu_chunk_keys(int64_t kv_len, int64_t strips, bool decode) {
  constexpr int64_t kEnoughPieces = 2048;  // To balance the largest CPUs.
  // Ending a chunk costs about 1% of these many keys.
  const int64_t shortest = decode ? 512 : 2048;
  // The usual case, without the divisions: there are pieces enough for the shortest chunks.
  if (kv_len <= 64 * shortest && strips <= kEnoughPieces / 64) return shortest;
  const int64_t chunks = clamp(short_div(kEnoughPieces, clamp(strips, 1, kEnoughPieces)), 1, 256);
  return round_up(greater(short_ceil_div(kv_len, chunks), shortest), 128);
}

int64_t floor_div(int64_t n, int64_t step) { return n >= 0 ? n / step : -ceil_div(-n, step); }

// One request's part of the line.
class RequestGrid {
 public:
  RequestGrid(const AttentionPlan& plan, int64_t request)
      : region_(plan.tiling.space.regions[request]),
        band_(region_.band.value_or(Band{})),
        group_(short_div(plan.problem.q_heads, plan.problem.kv_heads)),
        kind_(plan.tiling.target.kind),
        query_block_(plan.tiling.block[kQuery]),
        chunk_keys_(plan.tiling.block[kKey]),
        decode_rows_(plan.requests[request].decode_rows) {
    const int64_t rows = region_.box.end[kQuery] * group_;
    extent_[kKvHead] = plan.problem.kv_heads;
    if (kind_ == TargetKind::cuda) {
      follow_gpu_cuts(plan.gpu.cuts);
    } else if (kind_ == TargetKind::cpu) {
      const int64_t strips = extent_[kKvHead] * ceil_div(rows, kStripRows);
      chunk_keys_ = cpu_chunk_keys(region_.box.end[kKey], strips, decode_rows_ > 0);
      // A tile with only some of the keys has one block of queries, so that should fill a vector.
      const bool keys_stay_whole = decode_rows_ == 0 && region_.box.end[kKey] <= chunk_keys_;
      query_block_ = keys_stay_whole ? 1 : greater(short_div(kWidestLanes, group_), 1);
    }
    extent_[kQueryBlock] = short_ceil_div(region_.box.end[kQuery], query_block_);
    extent_[kChunk] = short_ceil_div(region_.box.end[kKey], chunk_keys_);
    head_cost_ = cost({0, extent_[kQueryBlock]}, {0, extent_[kChunk]});
  }

  const Point& extent() const { return extent_; }
  int64_t chunk_keys() const { return chunk_keys_; }
  int64_t decode_rows() const { return decode_rows_; }
  double total_cost() const { return head_cost_ * static_cast<double>(extent_[kKvHead]); }

  // For one KV head. A CPU or a GPU pays for visible pairs. A cube core pays for whole blocks, into
  // which the heads of a group are packed when there are few queries.
  double cost(Range query_blocks, Range chunks) const {
    if (kind_ != TargetKind::ascend) {
      return static_cast<double>(group_) * band_area(queries(query_blocks), keys(chunks), band_);
    }
    const int64_t side = query_block_;
    const Range all_keys = along(region_.box, kKey);
    if (all_keys.empty()) return 0;
    const Band blocks{.low = floor_div(band_.low, side), .high = -floor_div(-band_.high, side)};
    const int64_t per_group = ceil_div(lesser(region_.box.end[kQuery], side) * group_, side);
    return static_cast<double>(per_group) *
           band_area(query_blocks, chunks.intersect({all_keys.begin / side, chunks.end}), blocks);
  }

  // The cell boundary nearest to `wanted` cost from the request's start. Keys are cut only if
  // leaving them whole could miss by more than `tolerance`.
  Point locate(double wanted, double tolerance) const {
    const Range all_chunks{0, extent_[kChunk]};
    const int64_t head = lesser(static_cast<int64_t>(wanted / head_cost_), extent_[kKvHead] - 1);
    wanted -= static_cast<double>(head) * head_cost_;
    const int64_t block =
        largest_where(extent_[kQueryBlock],
                      [&](int64_t n) { return cost({0, n - 1}, all_chunks) <= wanted; }) -
        1;
    wanted -= cost({0, block}, all_chunks);

    const auto cost_before = [&](int64_t chunk) { return cost({block, block + 1}, {0, chunk}); };
    Range around = all_chunks;
    if (cost_before(all_chunks.end) / 2 > tolerance) {
      around.end =
          largest_where(all_chunks.end, [&](int64_t n) { return cost_before(n - 1) <= wanted; });
      around.begin = around.end - 1;
    }
    const bool round_down = 2 * wanted < cost_before(around.begin) + cost_before(around.end);
    Point cell{head, block, round_down ? around.begin : around.end};
    for (int axis = kChunk; axis > 0 && cell[axis] == extent_[axis]; --axis) {
      cell[axis] = 0;
      ++cell[axis - 1];
    }
    return cell;
  }

  Box whole_box() const { return shrink_to_band(region_.box, band_); }

  // The smallest box around the visible pairs of some cells.
  Box box_of_cells(const Box& cells) const {
    return shrink_to_band(box_of({along(region_.box, kRequest),
                                  {cells.begin[kKvHead] * group_, cells.end[kKvHead] * group_},
                                  queries(along(cells, kQueryBlock)),
                                  keys(along(cells, kChunk))}),
                          band_);
  }

 private:
  // So that every tile is made of whole thread blocks.
  void follow_gpu_cuts(const cuda::Cuts& cuts) {
    const int64_t q_len = region_.box.end[kQuery];
    const int64_t kv_len = region_.box.end[kKey];
    const int64_t rows = cuts.decodes(q_len) ? cuda::kMmaRows : cuts.prefill_block_rows();
    query_block_ = rows / std::gcd(rows, group_);
    chunk_keys_ = cuts.decodes(q_len) ? cuts.chunk_keys(q_len, kv_len) : greater(kv_len, 1);
  }

  Range queries(Range blocks) const {
    return along(region_.box, kQuery)
        .intersect({blocks.begin * query_block_, blocks.end * query_block_});
  }
  Range keys(Range chunks) const {
    return along(region_.box, kKey)
        .intersect({chunks.begin * chunk_keys_, chunks.end * chunk_keys_});
  }

  const Region& region_;
  Band band_;
  int64_t group_;
  TargetKind kind_;
  int64_t query_block_;
  int64_t chunk_keys_;
  int64_t decode_rows_;
  Point extent_{};
  double head_cost_ = 0;
};

class Planner {
 public:
  explicit Planner(AttentionPlan& plan) : plan_(plan), tiling_(plan.tiling) {
    const AttentionProblem& problem = plan.problem;
    const int64_t batch = std::ssize(problem.q_lens);
    grids_.reserve(batch);
    int64_t query_rows = 0;
    int64_t key_rows = 0;
    for (int64_t request = 0; request < batch; ++request) {
      const RequestGrid& grid = grids_.emplace_back(plan, request);
      RequestLayout& layout = plan.requests[request];
      layout.first_query_row = query_rows;
      layout.first_key_row = key_rows;
      layout.chunk_keys = grid.chunk_keys();
      query_rows += problem.q_lens[request];
      key_rows += problem.kv_lens[request];
      total_cost_ += grid.total_cost();
    }
    const auto per_pair = static_cast<double>(problem.head_dim + value_dim_of(problem));
    cores_ = busy_cores(tiling_, total_cost_ * per_pair, kThreadCost);
    tiling_.tiles.reserve(batch + 4 * cores_);
    plan.partial_states.reserve(batch + 4 * cores_);
  }

  void cut() {
    const double tolerance = total_cost_ / static_cast<double>(cores_) / 200;
    int64_t core = 0;
    double cost_before = 0;
    for (const RequestGrid& grid : grids_) {
      if (grid.total_cost() == 0) continue;
      const double cost_after = cost_before + grid.total_cost();
      const bool uncut = core + 1 >= cores_ || end_of_run(core) >= cost_after;
      if (uncut && !is_divided(grid)) {
        add_whole_request(grid, core);
        cost_before = cost_after;
        continue;
      }
      Point from{};
      for (; core + 1 < cores_ && end_of_run(core) < cost_after; ++core) {
        const Point to = std::max(grid.locate(end_of_run(core) - cost_before, tolerance), from);
        add_run(grid, core, from, to);
        from = to;
      }
      add_run(grid, core, from, {grid.extent()[kKvHead]});
      cost_before = cost_after;
    }
  }

 private:
  double end_of_run(int64_t core) const {
    return total_cost_ * static_cast<double>(core + 1) / static_cast<double>(cores_);
  }

  // Prefill gains nothing from taking heads together, and an idle thread can take a piece.
  bool is_divided(const RequestGrid& grid) const {
    return tiling_.target.kind == TargetKind::cpu && cores_ > 1 && grid.decode_rows() == 0;
  }

  // Most of a large batch, so it is kept short.
  void add_whole_request(const RequestGrid& grid, int64_t core) {
    const Box box = grid.whole_box();
    if (is_empty(box, kRank)) return;
    tiling_.tiles.push_back({.core = core, .box = box, .cost = grid.total_cost()});
    plan_.partial_states.push_back(-1);
  }

  void add_run(const RequestGrid& grid, int64_t core, const Point& from, const Point& to) {
    for_each_box_between(from, to, grid.extent(), kGridRank, [&](const Box& cells) {
      const Range heads = along(cells, kKvHead);
      const int64_t pieces = is_divided(grid) ? lesser(heads.size(), 4) : 1;
      for (int64_t piece = 0; piece < pieces; ++piece) {
        const Range share = even_share(heads.size(), pieces, piece);
        Box part = cells;
        set_along(part, kKvHead, {heads.begin + share.begin, heads.begin + share.end});
        add_tile(grid, core, part);
      }
    });
  }

  void add_tile(const RequestGrid& grid, int64_t core, const Box& cells) {
    const Box box = grid.box_of_cells(cells);
    if (is_empty(box, kRank)) return;
    const double cost = static_cast<double>(along(cells, kKvHead).size()) *
                        grid.cost(along(cells, kQueryBlock), along(cells, kChunk));
    const int64_t index = std::ssize(tiling_.tiles);
    tiling_.tiles.push_back({.core = core, .box = box, .cost = cost});
    if (tiling_.target.kind == TargetKind::cuda) return;  // It has room for every chunk's state.

    Box whole_rows = cells;
    set_along(whole_rows, kChunk, {0, grid.extent()[kChunk]});
    const Range all_keys = along(grid.box_of_cells(whole_rows), kKey);
    const Range keys = along(box, kKey);
    if (keys == all_keys) {
      plan_.partial_states.push_back(-1);
      return;
    }
    if (keys.begin == all_keys.begin) plan_.merges.push_back({index, index});
    ++plan_.merges.back().end;
    tiling_.merged = true;
    // A CPU keeps each chunk's state, for the same bits. An Ascend core keeps one for the tile.
    const int64_t states =
        tiling_.target.kind == TargetKind::cpu
            ? ceil_div(keys.end, grid.chunk_keys()) - keys.begin / grid.chunk_keys()
            : 1;
    const int64_t rows =
        saturating_product(states, along(box, kHead).size(), along(box, kQuery).size());
    const int64_t size = value_dim_of(plan_.problem);
    plan_.partial_states.push_back(
        plan_.add_common(saturating_product(rows, 4 * row_stride(size))));
    tiling_.merge_bytes =
        saturating_add(tiling_.merge_bytes, saturating_product(2, rows, 4 * (size + 2)));
  }

  AttentionPlan& plan_;
  Tiling& tiling_;
  std::vector<RequestGrid> grids_;
  double total_cost_ = 0;
  int64_t cores_ = 1;
};

Plan make_plan(AttentionProblem problem, const Target& target) {
  kChecks.require(!problem.upper_bounds || target.kind == TargetKind::cuda,
                  "upper_bounds is for a GPU, but the target is '", target.name, "'");
  auto plan = std::make_shared<AttentionPlan>();
  plan->tiling = begin_tiling(kChecks, target, CoreKind::matrix, space_of(problem));
  plan->problem = std::move(problem);
  plan->requests.resize(plan->problem.q_lens.size());
  if (target.kind == TargetKind::cpu) choose_cpu_kernels(*plan);
  if (target.kind == TargetKind::ascend) lay_out_ascend_buffers(*plan);
  if (target.kind == TargetKind::cuda) lay_out_gpu_blocks(*plan);
  Planner(*plan).cut();
  if (target.kind == TargetKind::cpu) lay_out_cpu_scratch(*plan);
  return finish_plan(std::move(plan));
}

}  // namespace

Plan Checked::plan(const Target& target) const { return make_plan(problem(), target); }

}  // namespace tilery::ops::attention

tilery::Plan tilery::plan_attention(AttentionProblem problem, const Target& target) {
  ops::attention::validate(problem);
  return ops::attention::make_plan(std::move(problem), target);
}
