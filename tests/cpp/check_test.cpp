#include <numeric>
#include <set>

#include "plan/geometry.hpp"
#include "plan/split.hpp"
#include "support.hpp"

namespace tilery::test {
namespace {

std::set<FindingKind> kinds(const Tiling& tiling) {
  std::set<FindingKind> found;
  for (const Finding& finding : check(tiling)) found.insert(finding.kind);
  return found;
}

Tiling empty_tiling(const Point& extent) {
  return {.target = find_target("Ascend910B1"),
          .cores = 4,
          .space = dense_space({{"x"}, {"y"}, {"z"}}, extent)};
}

bool contains(const Box& box, const Point& point) {
  return along(box, 0).contains(point[0]) && along(box, 1).contains(point[1]) &&
         along(box, 2).contains(point[2]);
}

// The checker's answer, found by visiting every point.
std::set<FindingKind> kinds_by_counting(const Tiling& tiling) {
  const Region& region = tiling.space.regions.front();
  std::set<FindingKind> found;
  for (int64_t i = 0; i < 1000; ++i) {
    const Point point{i / 100 - 1, i / 10 % 10 - 1, i % 10 - 1};
    const auto covers = [&](const Tile& tile) { return contains(tile.box, point); };
    const int64_t tiles = std::count_if(tiling.tiles.begin(), tiling.tiles.end(), covers);
    const int64_t ahead = point[1] - point[0];
    const bool in_band = !region.band || (ahead >= region.band->low && ahead <= region.band->high);
    if (tiles == 0 && contains(region.box, point) && in_band) found.insert(FindingKind::gap);
    if (tiles > 0 && !contains(region.box, point)) found.insert(FindingKind::out_of_range);
    if (tiles > 1) found.insert(FindingKind::overlap);
  }
  return found;
}

TEST(Check, AgreesWithVisitingEveryPoint) {
  for_each_seed(2000, [](Random& random) {
    Tiling tiling =
        empty_tiling({random.between(1, 7), random.between(1, 7), random.between(1, 7)});
    tiling.tiles.push_back({.box = tiling.space.regions[0].box});
    if (random.chance(50)) {
      tiling.space.regions[0].band = Band{0, 1, random.between(-4, 1), random.between(-1, 4)};
    }
    const auto any_tile = [&] { return random.between(0, std::ssize(tiling.tiles) - 1); };
    for (int64_t cuts = random.between(0, 60); cuts > 0; --cuts) {
      Tile& tile = tiling.tiles[any_tile()];
      const int64_t axis = random.between(0, 2);
      if (tile.box.end[axis] - tile.box.begin[axis] < 2) continue;
      Tile rest = tile;
      tile.box.end[axis] = rest.box.begin[axis] =
          random.between(tile.box.begin[axis] + 1, tile.box.end[axis] - 1);
      tiling.tiles.push_back(rest);
    }
    if (random.chance(30)) ++tiling.tiles[any_tile()].box.end[random.between(0, 2)];
    if (random.chance(30)) --tiling.tiles[any_tile()].box.begin[random.between(0, 2)];
    if (random.chance(40)) tiling.tiles.erase(tiling.tiles.begin() + any_tile());
    EXPECT_EQ(kinds(tiling), kinds_by_counting(tiling));
  });
}

TEST(Check, FindsOneMissingPointAmongFarMoreThanCanBeCounted) {
  constexpr int64_t kSide = int64_t{1} << 60;
  Tiling tiling = empty_tiling({kSide, kSide, kSide});
  tiling.tiles = {{0, box_of({{1, kSide}, {0, kSide}, {0, kSide}})},
                  {1, box_of({{0, 1}, {1, kSide}, {0, kSide}})},
                  {2, box_of({{0, 1}, {0, 1}, {1, kSide}})}};
  const std::vector<Finding> findings = check(tiling);
  ASSERT_EQ(findings.size(), 1U);
  EXPECT_EQ(findings[0].message, "no tile covers x 0, y 0, z 0");
}

TEST(Check, SharingAReducedAxisIsARaceUnlessMergedOrOnOneCore) {
  Tiling tiling = empty_tiling({2, 2, 8});
  tiling.space.axes[2].reduced = true;
  tiling.tiles = {{0, box_of({{0, 2}, {0, 2}, {0, 4}})}, {0, box_of({{0, 2}, {0, 2}, {4, 8}})}};
  EXPECT_TRUE(kinds(tiling).empty());
  tiling.tiles[1].core = 1;
  EXPECT_EQ(kinds(tiling), std::set{FindingKind::race});
  tiling.merged = true;
  EXPECT_TRUE(kinds(tiling).empty());
}

TEST(Check, StopsEarlyOnAHeapOfOverlappingTiles) {
  Tiling tiling = empty_tiling({100'000, 100'000, 100'000});
  for (int64_t i = 0; i < 50'000; ++i) {
    const Range range{i, i + 50'000};
    tiling.tiles.push_back({0, box_of({range, range, range})});
  }
  EXPECT_TRUE(kinds(tiling).contains(FindingKind::overlap));
}

TEST(Split, BoxesBetweenTwoCellsHoldExactlyTheCellsBetween) {
  const Point extent{3, 2, 4};
  const auto cell = [](int64_t i) { return Point{i / 8, i / 4 % 2, i % 4}; };
  for (int64_t from = 0; from <= 24; ++from) {
    for (int64_t to = from; to <= 24; ++to) {
      std::vector<int64_t> seen;
      for_each_box_between(cell(from), cell(to), extent, 3, [&](const Box& box) {
        for (int64_t i = 0; i < 32; ++i) {
          if (contains(box, cell(i))) seen.push_back(i);
        }
      });
      std::vector<int64_t> wanted(to - from);
      std::iota(wanted.begin(), wanted.end(), from);
      EXPECT_EQ(seen, wanted) << from << " to " << to;
    }
  }
}

TEST(Geometry, BandAreaCountsThePointsInTheBand) {
  for_each_seed(500, [](Random& random) {
    const Range rows{random.between(0, 5), random.between(0, 12)};
    const Range columns{random.between(0, 5), random.between(0, 12)};
    const Band band{.low = random.between(-14, 6), .high = random.between(-6, 14)};
    double count = 0;
    for (int64_t row = rows.begin; row < rows.end; ++row) {
      for (int64_t column = columns.begin; column < columns.end; ++column) {
        count += column - row >= band.low && column - row <= band.high ? 1 : 0;
      }
    }
    EXPECT_EQ(band_area(rows, columns, band), count);
  });
}

}  // namespace
}  // namespace tilery::test
