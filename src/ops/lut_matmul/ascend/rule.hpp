// The table mode of the vendor's QuantBatchMatmulV4. The output is cut into blocks whose weights
// are each one group, and cores take the blocks in rounds.
#pragma once

#include "ascend/rule.hpp"
#include "ops/lut_matmul/plan.hpp"

namespace tilery::ops::lut_matmul::vendor {

using namespace ascend;

inline constexpr int64_t kStreamingKey = 768;
inline constexpr int64_t kResidentKey = 1280;  // A core keeps one strip of x, all of K, in L1.

struct Operands {
  LutMatmulProblem sizes;
  int64_t group_m = 0;  // Copied into the record; affects nothing.
  bool has_bias = false;
  std::string out_dtype;
};

// How a record uses a core's memories.
struct Blocking {
  int64_t m = 0, n = 0, k = 0;
  bool resident = false;
  int64_t depth_a = 1, depth_b = 1;                  // Tiles in L1.
  int64_t copies_a = 2, copies_b = 2, copies_c = 1;  // In L0.
};

std::vector<Buffer> buffers_for(const Operands& in, const Blocking& blocking);

// The kernel uses a new table for each block, so it is right only if blocks are groups.
constexpr bool blocks_are_groups(int64_t length, int64_t block, int64_t group) {
  return block == group || (block >= length && group >= length);
}

// Refuses all that the vendor rule does and, if `must_tile`, all that no record can hold.
Operands read_valid(const Problem& problem, const Target* target, bool must_tile);

// The smallest blocks that the groups allow, which fit the target if any do.
Blocking smallest_blocking(const Operands& in);

void walk_record(const Problem& problem, Walk& walk);

}  // namespace tilery::ops::lut_matmul::vendor
