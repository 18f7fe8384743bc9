// The contract between attention's planner, its driver and its CPU kernels.
//
// A row is one query of one head. Its *state* over some keys is
//   values[j] = sum of 2^(score - peak) * V[key][j],   peak = the highest score,
//   total = sum of 2^(score - peak),
// with scores in units of log2. A request's keys are cut into chunks at fixed places. Each chunk's
// state is computed from nothing and the states are folded in order, so the bits of a result do
// not depend on which cores computed them.
#pragma once

#include <cstddef>

#include "base/math.hpp"
#include "ops/attention/rows.hpp"
#include "ops/attention/scores.hpp"
#include "target/isa.hpp"
#include "tilery/tensor.hpp"

namespace tilery::ops::attention {

inline constexpr int64_t kWidestLanes = kLineBytes / 4;

// Prefill puts rows along the lanes, three vectors at a time.
inline constexpr int64_t kStripRows = 3 * kWidestLanes;

// A request with no more rows than this for each KV head would leave those lanes idle. Decode
// takes it instead, with the head's elements along the lanes.
inline constexpr int64_t kMaxDecodeRows = 12;

// Decode takes keys this many at a time; prefill, up to this many.
inline constexpr int kDecodeKeys = 32;
inline constexpr int64_t kMaxPrefillKeys = 128;

// Decode may multiply an int8 cache in integers, whose sums hold this many products.
inline constexpr int64_t kMaxIntegerDepth = 512;

// What the kernels keep beside each row's sums.
inline constexpr int64_t kRowStatisticsBytes = 32;               // In prefill.
inline constexpr int64_t kSlotStatisticsBytes = 4 * kLineBytes;  // In decode.

// Floats in a row of `size` elements, padded to whole pairs of vectors.
TILERY_INLINE constexpr int64_t padded(int64_t size) { return round_up(size, 2 * kWidestLanes); }

// A row and one more line. In a state, that line holds the peak and the total. In a block of keys,
// it stops rows of 2^n bytes from crowding into a few cache sets.
TILERY_INLINE constexpr int64_t row_stride(int64_t size) { return padded(size) + kWidestLanes; }

// Offsets into a core's scratch, and the blocks that it was sized for.
struct ScratchLayout {
  int64_t row_block = 0;  // Prefill's rows to one pass over the keys; a multiple of kStripRows.
  int64_t key_block = 0;
  int64_t queries = 0;
  int64_t sums = 0;
  int64_t statistics = 0;
  int64_t keys = 0;
  int64_t values = 0;
  int64_t scores = 0;
  int64_t states = 0;
  int64_t folded = 0;
};

// One tile, with everything that its kernel reads and writes.
struct Job {
  DType dtype = DType::float32;
  DType cache_dtype = DType::float32;  // The same, or int8.
  int64_t head_dim = 0;
  int64_t value_dim = 0;
  int64_t group = 0;  // Query heads to a KV head.
  Scores scores{};

  // Each from the request's start.
  Rows q{}, k{}, v{}, out{}, lse{};  // lse.data may be null.
  Rows k_scale{}, v_scale{};         // For an int8 cache.
  Rows pages{};  // The request's row of the page table, by token_stride. Null if not paged.
  bool wide_pages = false;  // int64 rather than int32.
  int64_t page_size = 0;

  int64_t request = 0;
  int64_t diagonal = 0;  // The key on query 0's diagonal.

  Range kv_heads{};
  Range queries{};  // Each sees some key in the tile: query + low to query + high, inclusive.
  Range keys{};
  int64_t low = 0;
  int64_t high = 0;
  int64_t chunk_keys = 0;
  int64_t decode_rows = 0;  // The whole request's rows to a KV head, or 0 for prefill.

  // If the tile has only some of its rows' keys: where its states go, as [chunk][query][head].
  float* partial = nullptr;
  const ScratchLayout* layout = nullptr;

  // In units of log2, as scores are. With none given, they are 0 and -inf.
  float slope(int64_t head) const;
  float sink(int64_t head) const;

  TILERY_INLINE const uint8_t* mask_row(int64_t query, int64_t head) const {
    return scores.mask.row(request, head, query);
  }

  TILERY_INLINE Range keys_seen_by(Range some) const {
    return keys.intersect({some.begin + low, some.end + high});
  }

  TILERY_INLINE Range chunks_of(Range some) const {
    return {some.begin / chunk_keys, ceil_div(some.end, chunk_keys)};
  }

  TILERY_INLINE float* partial_state(int64_t chunk, int64_t query, int64_t head) const {
    const int64_t token =
        (chunk - keys.begin / chunk_keys) * queries.size() + query - queries.begin;
    return partial + (token * group + head % group) * row_stride(value_dim);
  }
};

using Attend = void (*)(const Job& job, std::byte* scratch);

// A number in a name is how many rows decode takes together. A build leaves null those that its
// registers cannot hold, or that would be no faster than the next.
struct Entries {
  Attend prefill;
  Attend decode2, decode4, decode8;     // For a cache of floats.
  Attend integer2, integer4, integer8;  // For an int8 cache, multiplied in integers ...
  Attend widened4;                      // ... or as floats.

  // The parts of a merge. `folded` begins as zeros, which is the state over no keys.
  void (*fold)(float* folded, const float* state, int64_t value_dim);
  void (*finish)(const Job& job, const float* state, int64_t query, int64_t head);
};

}  // namespace tilery::ops::attention
