#pragma once

#include <array>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "tilery/target.hpp"

namespace tilery {

inline constexpr int kMaxAxes = 8;
inline constexpr int64_t kMaxCheckedTiles = 2'000'000;

using Point = std::array<int64_t, kMaxAxes>;

// Half-open on every axis. Entries past the last axis are ignored.
struct Box {
  Point begin{};
  Point end{};
};

struct Axis {
  std::string name;
  int64_t align = 1;     // Tiles begin at multiples of this.
  bool reduced = false;  // Tiles that differ only along this axis add to the same outputs.
};

// The points with low <= point[column_axis] - point[row_axis] <= high: a causal or window mask.
struct Band {
  int row_axis = 0;
  int column_axis = 0;
  int64_t low = 0;
  int64_t high = 0;
};

// Tiles may lie anywhere in the box, and must cover the part of it that is inside the band.
struct Region {
  Box box;
  std::optional<Band> band{};
};

// The work to be done: disjoint regions, one for a dense problem, one per request in attention.
struct Space {
  std::vector<Axis> axes;
  std::vector<Region> regions;
};

struct Tile {
  int64_t core = 0;
  Box box;
  double cost = 0;  // In the operator's own unit, such as visible keys or live pairs.
};

// Storage that every core needs in one of the target's memories, or in "global" memory.
struct Buffer {
  std::string memory;
  std::string name;
  int64_t bytes = 0;
  int64_t copies = 1;
};

// A way to cut work, as plain data. Planners fill one in; so can anyone, for their own operator.
struct Tiling {
  std::string op = "custom";
  Target target;
  int64_t cores = 0;
  Space space;
  bool merged = false;      // A later step combines the partial results along reduced axes.
  int64_t merge_bytes = 0;  // What that step costs: partial results, written and read back.
  Point block{};  // The step, on each axis, by which a kernel walks a tile. 0: all at once.
  std::vector<Buffer> buffers{};
  int64_t workspace_bytes = 0;
  std::vector<Tile> tiles{};
  std::string kernel{};  // The one that runs the tiles.
  // Those that take part of the work, or that a call may need instead. The buffers serve them all.
  std::vector<std::string> other_kernels{};
};

namespace detail {
struct PlanState;
}

// A planner's tiling, frozen together with its problem. Cheap to copy, safe to share.
class TILERY_API Plan {
 public:
  explicit Plan(std::shared_ptr<const detail::PlanState> state);

  const Tiling& tiling() const;
  int64_t workspace_bytes() const;
  const detail::PlanState& state() const { return *state_; }  // For tilery's own use.

 private:
  std::shared_ptr<const detail::PlanState> state_;
};

enum class FindingKind : uint8_t {
  gap,
  overlap,
  out_of_range,
  overflow,
  misaligned,
  race,
  invalid
};

TILERY_API std::string_view name_of(FindingKind kind);

struct Finding {
  FindingKind kind = FindingKind::invalid;
  std::string message;
};

// What is wrong with a tiling, at most 20 findings of each kind. None means that it is sound.
// Takes time in proportion to the tiles, of which there may be kMaxCheckedTiles.
TILERY_API std::vector<Finding> check(const Tiling& tiling);
inline std::vector<Finding> check(const Plan& plan) { return check(plan.tiling()); }

// The sum of the tiles' costs on each core.
TILERY_API std::vector<double> core_loads(const Tiling& tiling);

}  // namespace tilery
