#include "ascend/walk.hpp"

#include <cmath>
#include <numeric>

#include "ascend/rule.hpp"
#include "target/catalogue.hpp"

namespace tilery::ascend {

Walk::Walk(const Target& target, const Record& record) : record_(record) {
  result_.tiling.target = target;
}

void Walk::begin(std::string_view op, Problem problem, CoreKind cores, Space space) {
  Tiling& own = tiling();
  own.op = op;
  own.kernel = "ascend.vendor";
  own.cores = require_cores(Checks(record_.op()), target(), cores);
  own.space = std::move(space);
  own.workspace_bytes = record_.workspace_bytes;
  result_.problem = std::move(problem);
  expect(record_.block_dim >= 1 && record_.block_dim <= own.cores, FindingKind::invalid,
         record_.block_dim == 0 ? "zero-block-dim: " : "", "block_dim is ", record_.block_dim,
         ", but target '", target().name, "' can start 1 to ", own.cores, " cores");
  launched_ = clamp(record_.block_dim, 0, own.cores);
}

void Walk::agree(std::initializer_list<std::pair<std::string_view, int64_t>> fields) {
  for (const auto& [name, wanted] : fields) {
    expect((*this)[name] == wanted, FindingKind::invalid, name, " is ", (*this)[name],
           ", but the problem has ", wanted);
  }
}

bool Walk::expect_key(std::initializer_list<int64_t> keys) {
  return expect(std::find(keys.begin(), keys.end(), record_.tiling_key) != keys.end(),
                FindingKind::invalid, "tiling_key is ", record_.tiling_key,
                ", but the kernels for this problem have keys ", std::span(keys));
}

void Walk::expect_tiles(int64_t count) const {
  require(count <= kMaxCheckedTiles, record_.op(), ": the record stands for ", count,
          " tiles, but checking stops at ", kMaxCheckedTiles);
}

void Walk::add_tile(int64_t core, const Box& box, double cost) {
  if (is_empty(box, static_cast<int>(tiling().space.axes.size()))) return;
  if (core < launched_) {
    tiling().tiles.push_back({core, box, cost});
  } else if (first_missing_core_ < 0) {
    first_missing_core_ = core;
  }
}

void Walk::check() {
  const std::vector<Finding> findings = tilery::check(tiling());
  const bool has_gap = std::any_of(findings.begin(), findings.end(), [](const Finding& finding) {
    return finding.kind == FindingKind::gap;
  });
  expect(!has_gap || first_missing_core_ < 0, FindingKind::out_of_range,
         "too-many-cores: the record gives work to core ", first_missing_core_, ", but only ",
         launched_, " cores are started");
  result_.findings.insert(result_.findings.end(), findings.begin(), findings.end());
}

Expansion Walk::finish() && {
  std::vector<bool> busy(tiling().cores);
  for (const Tile& tile : tiling().tiles) busy[tile.core] = true;
  const int64_t idle = std::count(busy.begin(), busy.end(), false);
  if (idle > 0) advise(idle, " of the target's ", tiling().cores, " cores get no work");

  const std::vector<double> loads = core_loads(tiling());
  const double total = std::accumulate(loads.begin(), loads.end(), 0.0);
  const double peak =
      *std::max_element(loads.begin(), loads.end()) * static_cast<double>(loads.size());
  if (peak > 1.1 * total) {
    advise("the busiest core has ", std::round(100 * peak / total) / 100, " times an even share");
  }
  return std::move(result_);
}

}  // namespace tilery::ascend
