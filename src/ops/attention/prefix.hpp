// A prefix of keys that all requests have in the same pages.
//
// The requests that *share* it leave it to one more request, which follows the real ones. That has
// all of their queries, in order, and the prefix for its keys. So the prefix is read once, and each
// sharer's two states are merged at the end.
#pragma once

#include "ops/attention/problem.hpp"

namespace tilery::ops::attention {

void move_prefix_to_own_region(const AttentionProblem& problem, Space& space);

// Of a real request, in a space from space_of().
inline bool shares_prefix(const AttentionProblem& problem, const Space& space, int64_t request) {
  return space.regions[request].box.begin[kKey] > kv_start_of(problem, request);
}

void check_pages_are_shared(const Checked& call);

}  // namespace tilery::ops::attention
