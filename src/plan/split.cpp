#include "plan/split.hpp"

#include "plan/geometry.hpp"

namespace tilery {
namespace {

// Both take a box that is already narrowed to one cell on the axes before `axis`.
void visit_from(Box box, int axis, const Point& from, int rank,
                FunctionRef<void(const Box&)> visit) {
  int last = rank - 1;
  while (last > axis && from[last] == 0) --last;
  const Point extent = box.end;
  for (int level = last; level >= axis; --level) {
    for (int outer = axis; outer < level; ++outer) {
      set_along(box, outer, {from[outer], from[outer] + 1});
    }
    set_along(box, level, {from[level] + (level == last ? 0 : 1), extent[level]});
    if (!is_empty(box, rank)) visit(box);
    set_along(box, level, {0, extent[level]});
  }
}

void visit_until(Box box, int axis, const Point& to, int rank,
                 FunctionRef<void(const Box&)> visit) {
  for (; axis < rank; ++axis) {
    set_along(box, axis, {0, to[axis]});
    if (!is_empty(box, rank)) visit(box);
    set_along(box, axis, {to[axis], to[axis] + 1});
  }
}

Point cell_at(int64_t index, const Point& extent, int rank) {
  Point cell{};
  for (int axis = rank - 1; axis > 0; --axis) {
    cell[axis] = index % extent[axis];
    index /= extent[axis];
  }
  cell[0] = index;
  return cell;
}

}  // namespace

int64_t busy_cores(const Tiling& tiling, double cost, double thread_cost) {
  const double worth = cost / thread_cost;
  if (tiling.target.kind != TargetKind::cpu || worth >= static_cast<double>(tiling.cores)) {
    return tiling.cores;
  }
  return greater(static_cast<int64_t>(worth), 1);
}

Pieces choose_pieces(const Tiling& tiling, int64_t units, double cost, double thread_cost) {
  constexpr int64_t kPiecesPerCore = 4;
  const int64_t cores = lesser(busy_cores(tiling, cost, thread_cost), greater(units, 1));
  const int64_t most = cores * kPiecesPerCore;
  // With few units to a piece, rounding each piece would unbalance the cores.
  const bool divide = tiling.target.kind == TargetKind::cpu && cores > 1 && units >= 16 * most &&
                      cost >= thread_cost * static_cast<double>(most);
  return divide ? Pieces{most, kPiecesPerCore} : Pieces{cores, 1};
}

void for_each_box_between(const Point& from, const Point& to, const Point& extent, int rank,
                          FunctionRef<void(const Box&)> visit) {
  Box box{.end = extent};
  int axis = 0;
  for (; axis < rank && from[axis] == to[axis]; ++axis) {
    set_along(box, axis, {from[axis], from[axis] + 1});
  }
  if (axis == rank) return;

  // A ragged start, whole slices, a ragged end.
  bool ragged = false;
  for (int inner = axis + 1; inner < rank; ++inner) ragged |= from[inner] != 0;
  if (ragged) {
    set_along(box, axis, {from[axis], from[axis] + 1});
    visit_from(box, axis + 1, from, rank, visit);
  }
  set_along(box, axis, {from[axis] + (ragged ? 1 : 0), to[axis]});
  if (!is_empty(box, rank)) visit(box);
  set_along(box, axis, {to[axis], to[axis] + 1});
  visit_until(box, axis + 1, to, rank, visit);
}

void split_evenly(Tiling& tiling, const std::vector<int>& order, const Point& granule,
                  double point_cost, double thread_cost) {
  const Box whole = tiling.space.regions.front().box;
  const auto rank = static_cast<int>(tiling.space.axes.size());
  if (is_empty(whole, rank)) return;

  const auto grid_rank = static_cast<int>(order.size());
  Point grid{};
  int64_t cells = 1;
  for (int i = 0; i < grid_rank; ++i) {
    grid[i] = ceil_div(whole.end[order[i]], granule[order[i]]);
    cells *= grid[i];
  }
  const Pieces pieces = choose_pieces(tiling, cells, volume(whole, rank) * point_cost, thread_cost);
  for (int64_t piece = 0; piece < pieces.count; ++piece) {
    const int64_t core = pieces.core_of(piece);
    const Range share = even_share(cells, pieces.count / pieces.per_core, core);
    const Range run = even_share(share.size(), pieces.per_core, piece % pieces.per_core);
    const auto add_tile = [&](const Box& cell_box) {
      Box box = whole;
      for (int i = 0; i < grid_rank; ++i) {
        const int axis = order[i];
        set_along(box, axis,
                  {cell_box.begin[i] * granule[axis],
                   lesser(cell_box.end[i] * granule[axis], whole.end[axis])});
      }
      tiling.tiles.push_back({.core = core, .box = box, .cost = volume(box, rank) * point_cost});
    };
    for_each_box_between(cell_at(share.begin + run.begin, grid, grid_rank),
                         cell_at(share.begin + run.end, grid, grid_rank), grid, grid_rank,
                         add_tile);
  }
}

int64_t largest_where(int64_t most, FunctionRef<bool(int64_t)> holds) {
  if (most <= 1 || holds(most)) return greater(most, 1);
  int64_t good = 1;
  int64_t bad = most;
  while (bad - good > 1) {
    const int64_t middle = good + (bad - good) / 2;
    (holds(middle) ? good : bad) = middle;
  }
  return good;
}

}  // namespace tilery
