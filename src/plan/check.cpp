// Proves a tiling sound, or says where it is not. It knows boxes and bytes, and no operator.
#include <algorithm>
#include <set>

#include "base/text.hpp"
#include "plan/geometry.hpp"
#include "plan/memory_use.hpp"
#include "plan/partition.hpp"
#include "target/catalogue.hpp"

namespace tilery {
namespace {

constexpr size_t kMaxFindingsOfAKind = 20;

bool within_limits(const Box& box, int rank) {
  for (int axis = 0; axis < rank; ++axis) {
    for (const int64_t face : {box.begin[axis], box.end[axis]}) {
      if (face < -kMaxCoordinate || face > kMaxCoordinate) return false;
    }
  }
  return true;
}

bool is_well_formed(const Band& band, int rank) {
  const Range axes{0, rank};
  return axes.contains(band.row_axis) && axes.contains(band.column_axis) &&
         band.row_axis != band.column_axis && within_limits(box_of({{band.low, band.high}}), 1);
}

// Grows `box` over `other` if together they make a box.
bool absorb(Box& box, const Box& other, int rank) {
  int differing = 0;
  Box grown = box;
  for (int axis = 0; axis < rank; ++axis) {
    const Range a = along(box, axis);
    const Range b = along(other, axis);
    if (a == b) continue;
    if (a.end != b.begin && b.end != a.begin) return false;
    set_along(grown, axis, {lesser(a.begin, b.begin), greater(a.end, b.end)});
    ++differing;
  }
  if (differing == 1) box = grown;
  return differing == 1;
}

class Checker {
 public:
  explicit Checker(const Tiling& tiling)
      : tiling_(tiling), axes_(tiling.space.axes), rank_(static_cast<int>(axes_.size())) {}

  std::vector<Finding> run() {
    if (!check_space()) return findings_;
    check_resources();
    check_each_tile();
    check_kinds_of_core();
    check_coverage();
    if (!tiling_.merged) check_races();
    return findings_;
  }

 private:
  size_t& count(FindingKind kind) { return counts_[static_cast<size_t>(kind)]; }
  bool is_full(FindingKind kind) { return count(kind) >= kMaxFindingsOfAKind; }

  template <class... Parts>
  bool expect(bool holds, FindingKind kind, const Parts&... parts) {
    if (!holds && !is_full(kind)) {
      ++count(kind);
      findings_.push_back({kind, concat(parts...)});
    }
    return holds;
  }

  // One fault shows in many cells, but is worth one finding.
  bool is_new(FindingKind kind, int32_t a, int32_t b) {
    return !is_full(kind) && reported_.emplace(kind, a, b).second;
  }

  std::string name_tile(int64_t index) const {
    return concat("tile ", index, " (core ", tiling_.tiles[index].core, ")");
  }

  bool check_space() {
    if (!expect(rank_ >= 1 && rank_ <= kMaxAxes, FindingKind::invalid, "there are ", rank_,
                " axes, but there must be 1 to ", kMaxAxes)) {
      return false;
    }
    for (const Axis& axis : axes_) {
      expect(axis.align >= 1, FindingKind::invalid, "axis ", axis.name, " has alignment ",
             axis.align, ", but needs at least 1");
    }
    for (const Region& region : tiling_.space.regions) {
      bool valid =
          within_limits(region.box, rank_) && (!region.band || is_well_formed(*region.band, rank_));
      for (int axis = 0; valid && axis < rank_; ++axis) valid = along(region.box, axis).size() >= 0;
      if (valid) continue;
      expect(false, FindingKind::invalid, "the extent ", describe(region.box, axes_),
             " is malformed; lengths must be 0 to 2^61");
    }
    return findings_.empty();
  }

  void check_resources() {
    const Target& target = tiling_.target;
    // A CPU's threads take turns at any number of cores' tiles.
    const int64_t available =
        target.kind == TargetKind::cpu ? kMaxCores : greater(target.cores, target.vector_cores);
    expect(tiling_.cores >= 1 && tiling_.cores <= available, FindingKind::invalid, "cores is ",
           tiling_.cores, ", but target '", target.name, "' offers 1 to ", available);
    expect(tiling_.workspace_bytes >= 0, FindingKind::invalid, "workspace_bytes is ",
           tiling_.workspace_bytes, ", but cannot be negative");
    bool sizes_valid = true;
    for (const Buffer& buffer : tiling_.buffers) {
      const bool exists = buffer.memory == kGlobalMemory ||
                          std::any_of(target.memories.begin(), target.memories.end(),
                                      [&](const Memory& m) { return m.name == buffer.memory; });
      expect(exists, FindingKind::invalid, "buffer ", buffer.name, " is in '", buffer.memory,
             "', but target '", target.name, "' has no such memory");
      sizes_valid &= expect(buffer.bytes >= 0 && buffer.copies >= 1, FindingKind::invalid,
                            "buffer ", buffer.name, " has ", buffer.copies, " copies of ",
                            buffer.bytes, " bytes, but needs at least 1 copy of at least 0");
    }
    if (!sizes_valid) return;
    for (const Finding& finding : find_overflows(tiling_.buffers, target)) {
      expect(false, finding.kind, finding.message);
    }
  }

  // Also gathers the tiles that do work, for the checks that follow.
  void check_each_tile() {
    for (int32_t index = 0; index < std::ssize(tiling_.tiles); ++index) {
      const Tile& tile = tiling_.tiles[index];
      if (!within_limits(tile.box, rank_) || is_empty(tile.box, rank_)) {
        if (is_full(FindingKind::invalid)) continue;
        expect(false, FindingKind::invalid, name_tile(index), " is ", describe(tile.box, axes_),
               ", but must begin before it ends on every axis, within 2^61");
        continue;
      }
      if (!expect(tile.core >= 0 && tile.core < tiling_.cores, FindingKind::out_of_range, "tile ",
                  index, " is on core ", tile.core, ", but there are ", tiling_.cores, " cores")) {
        continue;
      }
      for (int axis = 0; axis < rank_; ++axis) {
        expect(tile.box.begin[axis] % axes_[axis].align == 0, FindingKind::misaligned, "tile ",
               index, " (core ", tile.core, ") begins at ", axes_[axis].name, " ",
               tile.box.begin[axis], ", which is not a multiple of ", axes_[axis].align);
      }
      tile_indices_.push_back(index);
      boxes_.push_back(&tile.box);
    }
  }

  // An Ascend chip has two kinds of core, in different numbers. UB is a vector core's, and the
  // other memories are a cube core's. A cube core that uses UB too has vector cores to help it.
  void check_kinds_of_core() {
    const Target& target = tiling_.target;
    if (target.kind != TargetKind::ascend) return;
    const Buffer* telling = nullptr;
    for (const Buffer& buffer : tiling_.buffers) {
      const bool on_chip = target.bytes_of(buffer.memory) > 0;
      if (on_chip && (telling == nullptr || telling->memory == "ub")) telling = &buffer;
    }
    if (telling == nullptr) return;
    const bool cube = telling->memory != "ub";
    const int64_t cores = cube ? target.cores : target.vector_cores;
    for (const int32_t index : tile_indices_) {
      const int64_t core = tiling_.tiles[index].core;
      expect(core < cores, FindingKind::out_of_range, "tile ", index, " is on core ", core,
             ", but only the ", cores, cube ? " cube" : " vector", " cores of target '",
             target.name, "' have the ", telling->memory, " that buffer ", telling->name, " is in");
    }
  }

  void note_gap(const Box& cell, const Region& region) {
    Box gap = region.band ? shrink_to_band(cell, *region.band) : cell;
    if (is_empty(gap, rank_)) return;
    // The walk slices a hole along its neighbours' faces. Put it together again.
    for (size_t i = gaps_.size(); i-- > 0;) {
      if (!absorb(gap, gaps_[i], rank_)) continue;
      gaps_.erase(gaps_.begin() + static_cast<std::ptrdiff_t>(i));
      i = gaps_.size();
    }
    if (gaps_.size() < kMaxFindingsOfAKind) gaps_.push_back(gap);
  }

  void check_coverage() {
    const auto tile_count = static_cast<int32_t>(boxes_.size());
    std::vector<const Box*> boxes = boxes_;
    std::vector<const Region*> regions;
    for (const Region& region : tiling_.space.regions) {
      if (is_empty(region.box, rank_)) continue;
      regions.push_back(&region);
      boxes.push_back(&region.box);
    }
    std::vector<int> axes(rank_);
    for (int axis = 0; axis < rank_; ++axis) axes[axis] = axis;

    for_each_cell(boxes, axes, [&](const Box& cell, std::span<const int32_t> covering) {
      // Tiles come first in the list, then regions.
      if (covering.front() >= tile_count) {
        note_gap(cell, *regions[covering.front() - tile_count]);
        return true;
      }
      const int32_t first = covering.front();
      if (covering.back() < tile_count && is_new(FindingKind::out_of_range, first, first)) {
        expect(false, FindingKind::out_of_range, name_tile(tile_indices_[first]),
               " reaches outside the problem at ", describe(cell, axes_));
      }
      const int32_t second = covering.size() > 1 ? covering[1] : tile_count;
      if (second < tile_count && is_new(FindingKind::overlap, first, second)) {
        expect(false, FindingKind::overlap, name_tile(tile_indices_[first]), " and ",
               name_tile(tile_indices_[second]), " both cover ",
               describe(intersection(*boxes[first], *boxes[second], rank_), axes_));
      }
      return !is_full(FindingKind::overlap);  // Heaps of overlapping boxes are the slow case.
    });
    for (const Box& gap : gaps_) {
      expect(false, FindingKind::gap, "no tile covers ", describe(gap, axes_));
    }
  }

  // Without a merge step, all the tiles that add to one output must be on one core.
  void check_races() {
    std::vector<int> output_axes;
    for (int axis = 0; axis < rank_; ++axis) {
      if (!axes_[axis].reduced) output_axes.push_back(axis);
    }
    if (std::ssize(output_axes) == rank_ || is_full(FindingKind::overlap)) return;

    const auto core_of = [&](int32_t box) { return tiling_.tiles[tile_indices_[box]].core; };
    for_each_cell(boxes_, output_axes, [&](const Box&, std::span<const int32_t> covering) {
      const int32_t first = covering.front();
      for (const int32_t other : covering) {
        if (core_of(other) == core_of(first)) continue;
        const bool overlap = !is_empty(intersection(*boxes_[first], *boxes_[other], rank_), rank_);
        if (overlap) continue;  // Reported as such.
        if (!is_new(FindingKind::race, first, other)) break;
        expect(false, FindingKind::race, name_tile(tile_indices_[first]), " at ",
               describe(*boxes_[first], axes_), " and ", name_tile(tile_indices_[other]), " at ",
               describe(*boxes_[other], axes_), " add to the same outputs, with no merge step");
        break;
      }
      return !is_full(FindingKind::race);
    });
  }

  const Tiling& tiling_;
  const std::vector<Axis>& axes_;
  int rank_;
  std::vector<const Box*> boxes_;      // Of the tiles that do work ...
  std::vector<int32_t> tile_indices_;  // ... and where each stands in the tiling.
  std::vector<Box> gaps_;
  std::vector<Finding> findings_;
  std::array<size_t, static_cast<size_t>(FindingKind::invalid) + 1> counts_{};
  std::set<std::tuple<FindingKind, int32_t, int32_t>> reported_;
};

}  // namespace

std::string_view name_of(FindingKind kind) {
  constexpr std::array kNames{"gap",        "overlap", "out_of_range", "overflow",
                              "misaligned", "race",    "invalid"};
  return kNames.at(static_cast<size_t>(kind));
}

std::vector<Finding> check(const Tiling& tiling) {
  constexpr Checks kChecks("check");
  kChecks.in_range("the number of tiles", std::ssize(tiling.tiles), 0, kMaxCheckedTiles);
  validate_target(tiling.target, kChecks);
  return Checker(tiling).run();
}

}  // namespace tilery
