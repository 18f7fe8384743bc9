// Ways to share out work, for any operator.
#pragma once

#include <vector>

#include "base/math.hpp"
#include "base/parallel.hpp"
#include "tilery/plan.hpp"

namespace tilery {

// Work is cut into `count` pieces of equal cost; each busy core gets a run of them.
struct Pieces {
  int64_t count = 1;
  int64_t per_core = 1;

  int64_t core_of(int64_t piece) const { return piece / per_core; }
};

// How many cores `cost` keeps busy, if waking a CPU thread pays only from `thread_cost` up.
int64_t busy_cores(const Tiling& tiling, double cost, double thread_cost);

// On a CPU, large shares come in a few pieces, so that an idle thread can help a slow one.
// `units` is the most pieces that the work can be cut into.
Pieces choose_pieces(const Tiling& tiling, int64_t units, double cost, double thread_cost);

// The boxes, at most 2 * rank - 1, that make up a run of a grid's cells in row-major order.
// The run starts at `from` and stops before `to`.
void for_each_box_between(const Point& from, const Point& to, const Point& extent, int rank,
                          FunctionRef<void(const Box&)> visit);

// Tiles a dense space whose points all cost the same. The cells of a grid with steps of
// `granule` are dealt out in runs, with axis order[0] varying slowest. Other axes stay whole.
void split_evenly(Tiling& tiling, const std::vector<int>& order, const Point& granule,
                  double point_cost, double thread_cost);

// The largest n in [1, most] for which `holds`, given that it holds up to some n and not beyond.
// 1 if it never does.
int64_t largest_where(int64_t most, FunctionRef<bool(int64_t)> holds);

}  // namespace tilery
