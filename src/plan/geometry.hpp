// Boxes and bands.
#pragma once

#include <string>

#include "base/math.hpp"
#include "tilery/plan.hpp"

namespace tilery {

// Coordinates stay below this, so that sums and differences of two cannot wrap.
inline constexpr int64_t kMaxCoordinate = int64_t{1} << 61;

TILERY_INLINE Range along(const Box& box, int axis) { return {box.begin[axis], box.end[axis]}; }

inline void set_along(Box& box, int axis, Range range) {
  box.begin[axis] = range.begin;
  box.end[axis] = range.end;
}

inline Box box_of(std::initializer_list<Range> ranges) {
  Box box;
  int axis = 0;
  for (const Range range : ranges) set_along(box, axis++, range);
  return box;
}

bool is_empty(const Box& box, int rank);
Box intersection(const Box& a, const Box& b, int rank);
double volume(const Box& box, int rank);

// The smallest box around the points of `box` that are inside the band. It may be empty.
Box shrink_to_band(const Box& box, const Band& band);

// How many points of the rectangle are inside the band.
double band_area(Range rows, Range columns, const Band& band);

// "request 0, head 4:8, query 0:128"
std::string describe(const Box& box, const std::vector<Axis>& axes);

// A space of one box, which starts at the origin.
Space dense_space(std::vector<Axis> axes, const Point& extent);

}  // namespace tilery
