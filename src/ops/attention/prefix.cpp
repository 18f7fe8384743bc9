#include "ops/attention/prefix.hpp"

#include "base/elements.hpp"

namespace tilery::ops::attention {
namespace {

// A request with more queries than this already does enough with each key that it reads.
constexpr int64_t kMaxSharingQueries = 64;

bool may_share(const Region& region, int64_t prefix) {
  const int64_t queries = region.box.end[kQuery];
  const Band band = region.band.value_or(Band{});
  const bool all_see_all =
      region.box.begin[kKey] == 0 && band.low + queries - 1 <= 0 && band.high >= prefix - 1;
  return queries > 0 && queries <= kMaxSharingQueries && all_see_all;
}

}  // namespace

void move_prefix_to_own_region(const AttentionProblem& problem, Space& space) {
  const int64_t prefix = problem.shared_prefix;
  const auto shares = [&](const Region& region) { return may_share(region, prefix); };
  // Sharing would change the bits that `invariant` promises.
  if (problem.invariant || std::ranges::count_if(space.regions, shares) < 2) return;
  int64_t queries = 0;
  for (Region& region : space.regions) {
    if (!shares(region)) continue;
    region.box.begin[kKey] = prefix;
    queries += region.box.end[kQuery];
  }
  const int64_t request = std::ssize(space.regions);
  space.regions.push_back(
      {.box = box_of({{request, request + 1}, {0, problem.q_heads}, {0, queries}, {0, prefix}}),
       .band = band_of(reach_of(Causal::none, {}), queries, prefix)});
}

// Each is compared with the request that reads most of the prefix, where both read it.
void check_pages_are_shared(const Checked& call) {
  const AttentionArgs& args = call.args();
  if (!args.page_table) return;
  const auto read_by = [&](int64_t request) {
    return call.keys_read_by(request).intersect({0, args.shared_prefix});
  };
  int64_t model = 0;
  for (int64_t request = 1; request < call.batch(); ++request) {
    if (read_by(request).size() > read_by(model).size()) model = request;
  }
  const int64_t page_size = args.k.shape[1];
  for (int64_t request = 0; request < call.batch(); ++request) {
    const Range keys = read_by(request).intersect(read_by(model));
    if (keys.empty()) continue;
    for (int64_t slot = keys.begin / page_size; slot < ceil_div(keys.end, page_size); ++slot) {
      const int64_t own = integer_at(*args.page_table, request, slot);
      const int64_t other = integer_at(*args.page_table, model, slot);
      kChecks.require(own == other, "shared_prefix is ", args.shared_prefix, ", but page_table[",
                      request, "][", slot, "] is ", own, " and page_table[", model, "][", slot,
                      "] is ", other, "; those two share only their first ", slot * page_size,
                      " keys");
    }
  }
}

}  // namespace tilery::ops::attention
