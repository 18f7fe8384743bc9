// Lays all the work on one line, by request, KV head, block of queries and chunk of keys, and cuts
// the line into runs of equal cost. Keys come last, so they are cut only at the two ends of a run.
#include "ops/attention/plan.hpp"

#include <cmath>
#include <numeric>

#include "ops/attention/prefix.hpp"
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
        layout_(plan.requests[request]) {
    extent_[kKvHead] = plan.problem.kv_heads;
    if (kind_ == TargetKind::cuda) follow_gpu_cuts(plan.gpu.cuts);
    if (kind_ == TargetKind::cpu) {
      follow_cpu_chunks(plan.tiling.cores);
    } else {
      extent_[kChunk] = short_ceil_div(region_.box.end[kKey], chunk_keys_);
    }
    extent_[kQueryBlock] = short_ceil_div(region_.box.end[kQuery], query_block_);
    head_cost_ = cost({0, extent_[kQueryBlock]}, {0, extent_[kChunk]});
  }

  const Point& extent() const { return extent_; }
  const RequestLayout& layout() const { return layout_; }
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
  void follow_cpu_chunks(int64_t cores) {
    const Range all_keys = along(region_.box, kKey);
    chunks_ = all_keys.empty() ? Range{} : layout_.chunks.chunks_of(all_keys);
    const int64_t queries = region_.box.end[kQuery];
    // Every chunk of a row that is cut has a state to keep. With many queries there is no need.
    const bool has_plenty = queries > kMaxDraftQueries && queries * extent_[kKvHead] >= 16 * cores;
    const bool keys_stay_whole = has_plenty || (chunks_.size() == 1 && layout_.decode_rows == 0);
    extent_[kChunk] = keys_stay_whole ? 1 : chunks_.size();
    // A tile with only some of the keys has one block of queries, which should fill its kernel.
    const int64_t rows = layout_.decode_rows > 0 ? kMaxDecodeRows : kWidestLanes;
    query_block_ = keys_stay_whole ? 1 : greater(short_div(rows, group_), 1);
  }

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
    const Range all = along(region_.box, kKey);
    if (kind_ != TargetKind::cpu)
      return all.intersect({chunks.begin * chunk_keys_, chunks.end * chunk_keys_});
    if (chunks.empty()) return {};
    if (chunks.size() == extent_[kChunk]) return all;
    return all.intersect(
        layout_.chunks.keys_of({chunks_.begin + chunks.begin, chunks_.begin + chunks.end}));
  }

  const Region& region_;
  Band band_;
  int64_t group_;
  TargetKind kind_;
  int64_t query_block_;
  int64_t chunk_keys_;  // Except on a CPU, whose chunks are these:
  Range chunks_{};
  const RequestLayout& layout_;
  Point extent_{};
  double head_cost_ = 0;
};

class Planner {
 public:
  explicit Planner(AttentionPlan& plan) : plan_(plan), tiling_(plan.tiling) {
    const AttentionProblem& problem = plan.problem;
    const int64_t batch = std::ssize(plan.requests);
    grids_.reserve(batch);
    int64_t query_rows = 0;
    int64_t key_rows = 0;
    for (int64_t request = 0; request < batch; ++request) {
      const RequestGrid& grid = grids_.emplace_back(plan, request);
      RequestLayout& layout = plan.requests[request];
      layout.first_query_row = query_rows;
      layout.first_key_row = key_rows;
      query_rows += tiling_.space.regions[request].box.end[kQuery];
      key_rows += tiling_.space.regions[request].box.end[kKey];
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

  static bool has_long_passes(const RequestLayout& layout) {
    return layout.decode_rows == 0 || layout.decode_rows > kMaxDecodeRows;
  }

  // Many rows gain nothing from taking heads together, and an idle thread can take a piece.
  bool is_divided(const RequestGrid& grid) const {
    return tiling_.target.kind == TargetKind::cpu && cores_ > 1 && has_long_passes(grid.layout());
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
        tiling_.target.kind == TargetKind::cpu ? grid.layout().chunks.chunks_of(keys).size() : 1;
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

void gather_sharing_queries(AttentionPlan& plan) {
  const AttentionProblem& problem = plan.problem;
  const Reach reach = reach_of(problem.causal, problem.window);
  for (int64_t request = 0; request < std::ssize(problem.q_lens); ++request) {
    if (!shares_prefix(problem, plan.tiling.space, request)) continue;
    RequestLayout& layout = plan.requests[request];
    layout.first_gathered = std::ssize(plan.gathered);
    const int64_t diagonal = reach.diagonal(problem.q_lens[request], problem.kv_lens[request]);
    for (int64_t query = 0; query < problem.q_lens[request]; ++query) {
      plan.gathered.push_back({request, layout.first_query_row, query, diagonal + query});
    }
  }
  const int64_t size = value_dim_of(problem);
  const int64_t rows = saturating_product(std::ssize(plan.gathered), problem.q_heads);
  plan.prefix_states = plan.add_common(saturating_product(rows, 4 * row_stride(size)));
  plan.own_states = plan.add_common(saturating_product(rows, 4 * row_stride(size)));
  plan.tiling.merged = true;
  plan.tiling.merge_bytes =
      saturating_add(plan.tiling.merge_bytes, saturating_product(4, rows, 4 * (size + 2)));
}

Plan make_plan(AttentionProblem problem, const Target& target) {
  kChecks.require(!problem.upper_bounds || target.kind == TargetKind::cuda,
                  "upper_bounds is for a GPU, but the target is '", target.name, "'");
  const std::string_view option = cpu_option_in(problem, !problem.kv_origins.empty());
  kChecks.require(option.empty() || target.kind == TargetKind::cpu, option,
                  " is for a CPU, but the target is '", target.name, "'");
  auto plan = std::make_shared<AttentionPlan>();
  plan->tiling = begin_tiling(kChecks, target, CoreKind::matrix, space_of(problem));
  plan->problem = std::move(problem);
  plan->requests.resize(plan->tiling.space.regions.size());
  if (target.kind == TargetKind::cpu) choose_cpu_kernels(*plan);
  if (target.kind == TargetKind::ascend) lay_out_ascend_buffers(*plan);
  if (target.kind == TargetKind::cuda) lay_out_gpu_blocks(*plan);
  Planner(*plan).cut();
  if (plan->requests.size() > plan->problem.q_lens.size()) gather_sharing_queries(*plan);
  if (target.kind == TargetKind::cpu) lay_out_cpu_scratch(*plan);
  return finish_plan(std::move(plan));
}

}  // namespace

void fill_in(AttentionArgs& args, const Plan& plan) {
  const AttentionProblem& planned = state_of<AttentionPlan>(plan, kChecks).problem;
  if (args.causal == Causal::none) args.causal = planned.causal;
  if (args.window.left == -1 && args.window.right == -1) args.window = planned.window;
  args.invariant |= planned.invariant;
  if (args.shared_prefix == 0) args.shared_prefix = planned.shared_prefix;
  if (planned.upper_bounds) return;  // It does not know the lengths.
  const DeviceLengths& on_device = args.device_lengths;
  if (!args.page_table && args.k.rank() == 4) {
    kChecks.require(args.k.shape[0] == std::ssize(planned.kv_lens), "the plan was made for ",
                    planned.kv_lens.size(), " requests, but k has ", args.k.shape[0],
                    "; if those are pages, give the page_table");
  }
  if (!args.q_lens && !on_device.q_lens) args.q_lens = planned.q_lens;
  if (!args.kv_lens && !on_device.kv_lens) args.kv_lens = planned.kv_lens;
  if (!args.kv_starts && !on_device.kv_starts && !planned.kv_starts.empty())
    args.kv_starts = planned.kv_starts;
  if (!args.kv_origins && !planned.kv_origins.empty()) args.kv_origins = planned.kv_origins;
}

Plan Checked::plan(const Target& target) const { return make_plan(problem(), target); }

}  // namespace tilery::ops::attention

tilery::Plan tilery::plan_attention(AttentionProblem problem, const Target& target) {
  ops::attention::validate(problem);
  return ops::attention::make_plan(std::move(problem), target);
}
