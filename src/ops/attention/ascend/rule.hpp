// The vendor's flash-attention inference. A *unit* is one block of 128 queries of one head; each
// core gets a run of units, and goes through all of their keys.
#pragma once

#include "ascend/rule.hpp"
#include "base/parallel.hpp"
#include "ops/attention/problem.hpp"

namespace tilery::ops::attention::vendor {

using namespace ascend;

inline constexpr int64_t kBlock = 128;
inline constexpr int64_t kMostCores = 63;  // The start arrays have 64 entries, one for the end.

enum Mask : uint8_t { kNoMask, kTopLeft, kBottomRight };

struct Operands {
  int64_t batch, q_heads, kv_heads, q_seqlen, kv_seqlen, head_dim;
  int64_t num_blocks, block_size, max_blocks_per_batch, mask;
  double scale;
  std::string dtype;
  std::optional<Integers> q_lens, kv_lens;

  int64_t q_len(int64_t b) const { return q_lens ? (*q_lens)[b] : q_seqlen; }
  int64_t kv_len(int64_t b) const { return kv_lens ? (*kv_lens)[b] : kv_seqlen; }
};

// One head of one sequence. Unit i weighs as many blocks of keys as it visits:
// first + i, but no fewer than none and no more than all.
struct Head {
  int64_t units = 0;
  int64_t first = 0;
  int64_t key_blocks = 0;

  int64_t weight_before(int64_t unit) const;
  int64_t weight() const { return weight_before(units); }
};

// With `every_row`, the units are all the rows that must be written. Without, they are the rule's,
// which leaves some out when a bottom-right mask has more queries than keys.
Head head_of(const Operands& in, int64_t sequence, bool every_row);

// Refuses invalid problems and, if `must_run`, those beyond the limits of the vendor's kernel.
Operands read_valid(const Problem& problem, bool must_run);

// Calls use() with the fields that restate the problem.
void with_restated_fields(
    const Operands& in,
    FunctionRef<void(std::initializer_list<std::pair<std::string_view, int64_t>>)> use);

void walk_record(const Problem& problem, Walk& walk);

}  // namespace tilery::ops::attention::vendor
