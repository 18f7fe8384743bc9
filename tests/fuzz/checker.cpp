// The checker takes any tiling, and on a small one agrees with a count of every point.
#include "fuzzer.hpp"
#include "plan/geometry.hpp"

namespace tilery::fuzz {
namespace {

constexpr int64_t kSide = 5;

bool holds(const Box& box, const Point& point, int rank) {
  for (int axis = 0; axis < rank; ++axis) {
    if (!along(box, axis).contains(point[axis])) return false;
  }
  return true;
}

Tiling small_tiling(Choices& choose, int rank) {
  const auto any_box = [&] {
    Box box;
    for (int axis = 0; axis < rank; ++axis) {
      box.begin[axis] = choose.between(0, kSide - 1);
      box.end[axis] = choose.between(box.begin[axis] + 1, kSide);
    }
    return box;
  };
  Tiling tiling{.target = find_target("Ascend910B1"), .cores = 3, .space = {}};
  for (int axis = 0; axis < rank; ++axis) tiling.space.axes.push_back({"x", 1, choose.flip()});
  Region& region = tiling.space.regions.emplace_back(Region{any_box()});
  if (rank > 1 && choose.flip()) {
    region.band = Band{0, rank - 1, choose.between(-kSide, 2), choose.between(-2, kSide)};
  }
  for (int64_t left = choose.between(0, 24); left > 0; --left) {
    tiling.tiles.push_back({choose.between(0, 2), any_box()});
  }
  return tiling;
}

void compare_with_counting(const Tiling& tiling, int rank) {
  const Region& region = tiling.space.regions.front();
  const Band band = region.band.value_or(Band{0, 0, 0, 0});
  bool gap = false;
  bool overlap = false;
  bool outside = false;
  for (int64_t i = 0; i < kSide * kSide * kSide; ++i) {
    const Point point{i % kSide, i / kSide % kSide, i / kSide / kSide};
    const int64_t covers = std::ranges::count_if(
        tiling.tiles, [&](const Tile& tile) { return holds(tile.box, point, rank); });
    const bool inside = holds(region.box, point, rank);
    const int64_t diagonal = point[band.column_axis] - point[band.row_axis];
    gap |= covers == 0 && inside && diagonal >= band.low && diagonal <= band.high;
    overlap |= covers > 1;
    outside |= covers > 0 && !inside;
  }
  const std::vector<Finding> findings = check(tiling);
  const auto found = [&](FindingKind kind) {
    return std::ranges::count(findings, kind, &Finding::kind);
  };
  demand((found(FindingKind::overlap) > 0) == overlap, "the checker is wrong about overlaps");
  if (found(FindingKind::overlap) == 20) return;  // It stops there.
  demand((found(FindingKind::gap) > 0) == gap, "the checker is wrong about gaps");
  demand((found(FindingKind::out_of_range) > 0) == outside, "the checker is wrong about strays");
}

void damage(Choices& choose, Tiling& tiling) {
  const auto spoil = [&](int64_t& value) {
    value = choose.byte() >= 230 ? choose.hostile() : value;
  };
  const auto spoil_box = [&](Box& box) {
    for (int axis = 0; axis < 3; ++axis) {
      spoil(box.begin[axis]);
      spoil(box.end[axis]);
    }
  };
  tiling.target = choose.target({"Ascend910B1", "host", "A100"});
  if (choose.rarely()) tiling.space.axes.resize(choose.between(0, kMaxAxes + 1));
  if (choose.flip())
    tiling.space.regions.resize(choose.between(0, 3), Region(tiling.space.regions[0]));
  spoil(tiling.cores);
  spoil(tiling.workspace_bytes);
  for (Axis& axis : tiling.space.axes) spoil(axis.align);
  for (Region& region : tiling.space.regions) {
    spoil_box(region.box);
    if (!region.band) continue;
    spoil(region.band->low);
    spoil(region.band->high);
    region.band->row_axis = static_cast<int>(choose.usually(0));
  }
  for (int64_t left = choose.between(0, 3); left > 0; --left) {
    tiling.buffers.push_back(
        {choose.pick({"ub", "l1", "global", ""}), "b", choose.size(62), choose.size(8)});
  }
  for (Tile& tile : tiling.tiles) {
    spoil(tile.core);
    spoil_box(tile.box);
  }
}

}  // namespace

void try_case(Choices& choose) {
  const auto rank = static_cast<int>(choose.between(1, 3));
  Tiling tiling = small_tiling(choose, rank);
  if (choose.flip()) return compare_with_counting(tiling, rank);
  damage(choose, tiling);
  core_loads(tiling);
  check(tiling);
}

}  // namespace tilery::fuzz
