// Gathers what a kernel would do with a record, and has the common checker judge it.
#pragma once

#include "base/checks.hpp"
#include "plan/geometry.hpp"
#include "plan/state.hpp"
#include "tilery/ascend.hpp"

namespace tilery::ascend {

class Walk {
 public:
  Walk(const Target& target, const Record& record);

  const Target& target() const { return result_.tiling.target; }
  const Record& record() const { return record_; }
  Tiling& tiling() { return result_.tiling; }
  int64_t operator[](std::string_view field) const { return record_.get(field); }

  // `op` and `problem` are as tilery's own planner knows them.
  void begin(std::string_view op, Problem problem, CoreKind cores, Space space);

  // The cores that the launch starts.
  int64_t cores() const { return launched_; }

  // Findings that are known faults of the vendor rule start with the fault's name and a colon.
  template <class... Parts>
  bool expect(bool holds, FindingKind kind, const Parts&... parts) {
    if (!holds) result_.findings.push_back({kind, concat(parts...)});
    return holds;
  }

  // Fields that restate the problem.
  void agree(std::initializer_list<std::pair<std::string_view, int64_t>> fields);
  bool expect_key(std::initializer_list<int64_t> keys);

  template <class... Parts>
  void advise(const Parts&... parts) {
    result_.advice.push_back(concat(parts...));
  }

  // Refuses, before the work of listing them, more tiles than can be checked.
  void expect_tiles(int64_t count) const;

  // Empty boxes are dropped, and so is the work of cores that are never started.
  void add_tile(int64_t core, const Box& box, double cost);

  // Runs the checker. The caller may then restate the tiling in another space.
  void check();

  Expansion finish() &&;

 private:
  const Record& record_;
  Expansion result_;
  int64_t launched_ = 0;
  int64_t first_missing_core_ = -1;
};

}  // namespace tilery::ascend
