#include "plan/geometry.hpp"

#include "base/text.hpp"

namespace tilery {
namespace {

// The points of the rectangle with column - row < limit.
double area_below(Range rows, Range columns, int64_t limit) {
  // Row r holds r + limit - columns.begin of them, but no fewer than none or more than all.
  const Range ramp = rows.intersect({columns.begin - limit, columns.end - limit});
  const Range full = rows.intersect({columns.end - limit, rows.end});
  double area = 0;
  if (!ramp.empty()) {
    const auto first = static_cast<double>(ramp.begin + limit - columns.begin);
    const auto count = static_cast<double>(ramp.size());
    area += count * (first + (count - 1) / 2);
  }
  if (!full.empty()) area += static_cast<double>(full.size()) * static_cast<double>(columns.size());
  return area;
}

}  // namespace

bool is_empty(const Box& box, int rank) {
  for (int axis = 0; axis < rank; ++axis) {
    if (along(box, axis).empty()) return true;
  }
  return false;
}

Box intersection(const Box& a, const Box& b, int rank) {
  Box both;
  for (int axis = 0; axis < rank; ++axis) {
    set_along(both, axis, along(a, axis).intersect(along(b, axis)));
  }
  return both;
}

double volume(const Box& box, int rank) {
  double product = 1;
  for (int axis = 0; axis < rank; ++axis) {
    product *= static_cast<double>(box.end[axis]) - static_cast<double>(box.begin[axis]);
  }
  return product;
}

Box shrink_to_band(const Box& box, const Band& band) {
  const Range columns = along(box, band.column_axis);
  const Range rows =
      along(box, band.row_axis).intersect({columns.begin - band.high, columns.end - band.low});
  Box shrunk = box;
  set_along(shrunk, band.row_axis, band.low <= band.high ? rows : Range{});
  set_along(shrunk, band.column_axis,
            columns.intersect({rows.begin + band.low, rows.end + band.high}));
  return shrunk;
}

double band_area(Range rows, Range columns, const Band& band) {
  if (rows.empty() || columns.empty() || band.low > band.high) return 0;
  return area_below(rows, columns, band.high + 1) - area_below(rows, columns, band.low);
}

std::string describe(const Box& box, const std::vector<Axis>& axes) {
  std::string text;
  for (size_t axis = 0; axis < axes.size(); ++axis) {
    text += concat(axis > 0 ? ", " : "", axes[axis].name, " ", box.begin[axis]);
    if (box.end[axis] != saturating_add(box.begin[axis], 1)) text += concat(":", box.end[axis]);
  }
  return text;
}

Space dense_space(std::vector<Axis> axes, const Point& extent) {
  return {.axes = std::move(axes), .regions = {{.box = {.end = extent}}}};
}

}  // namespace tilery
