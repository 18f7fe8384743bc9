// How a request is cut into thread blocks. The planner applies these rules to the lengths that it
// is given, and a kernel applies them to the true ones.
//
// A row is one query of one head. The rows of a KV head are numbered query * group + head, so that
// a whole group shares each key that is loaded. Every rule looks only at the request itself, which
// keeps its bits the same in any batch.
#pragma once

#include "base/math.hpp"

namespace tilery::ops::attention::cuda {

inline constexpr int kMmaRows = 16;
inline constexpr int kMostDecodeRows = 4 * kMmaRows;
inline constexpr int kDecodeKeysOfWarp = 16;
inline constexpr int kDecodeStages = 2;
inline constexpr int kWidestHead = 256;  // Of the tensor-core kernels.

// The 16 spare bytes put the 8 rows of an ldmatrix in different banks.
constexpr int shared_row_bytes(int head) { return 2 * head + 16; }

// The widest heads take smaller blocks, to fit the 99 KiB of the smallest cards.
constexpr int prefill_rows(int head) { return head <= 128 ? 128 : 64; }
constexpr int prefill_keys(int head) { return head <= 128 ? 64 : 32; }
constexpr int decode_warps(int head) { return head <= 128 ? 4 : 2; }

// What some requests need. A state is one row's result over one chunk of keys.
struct Work {
  int64_t queries = 0;
  int64_t keys = 0;
  int64_t prefill_blocks = 0;
  int64_t decode_blocks = 0;
  int64_t merged_rows = 0;
  int64_t states = 0;

  constexpr Work operator+(const Work& other) const {
    return {queries + other.queries,
            keys + other.keys,
            prefill_blocks + other.prefill_blocks,
            decode_blocks + other.decode_blocks,
            merged_rows + other.merged_rows,
            states + other.states};
  }
};

struct Cuts {
  static constexpr int64_t kShortestChunk = 512;  // Its state costs under 2% more traffic.

  int kv_heads = 0;
  int group = 0;
  int head = 0;  // Padded; or 0 if the plan works by rows alone, and so cuts no keys.

  constexpr bool decodes(int64_t q_len) const {
    return head > 0 && q_len * group <= kMostDecodeRows;
  }
  constexpr int prefill_block_rows() const { return head > 0 ? prefill_rows(head) : 1; }

  // Enough for one request to fill a GPU. With more queries there are fewer, to bound the states.
  constexpr int64_t most_chunks(int64_t q_len) const {
    return greater(2 * clamp(512 / kv_heads, 8, 256) / greater(q_len, 2), 1);
  }

  constexpr int64_t chunk_keys(int64_t q_len, int64_t kv_len) const {
    return greater(round_up(ceil_div(kv_len, most_chunks(q_len)), 64), kShortestChunk);
  }

  constexpr Work decode_work(int64_t q_len, int64_t chunks) const {
    const int64_t rows = chunks > 1 ? q_len * group * kv_heads : 0;
    return {.decode_blocks = ceil_div(q_len * group, kMmaRows) * kv_heads * chunks,
            .merged_rows = rows,
            .states = rows * chunks};
  }

  constexpr Work work_of(int64_t q_len, int64_t kv_len) const {
    const Work lengths{.queries = q_len, .keys = kv_len};
    if (decodes(q_len)) {
      return lengths + decode_work(q_len, greater(ceil_div(kv_len, chunk_keys(q_len, kv_len)), 1));
    }
    return lengths +
           Work{.prefill_blocks = ceil_div(q_len * group, prefill_block_rows()) * kv_heads};
  }
};

// An entry of the table that the first kernel of a call writes. One more follows the last.
struct Request {
  Work before;
  int32_t q_len = 0;
  int32_t kv_len = 0;
  int32_t kv_start = 0;
  int32_t chunk_keys = 0;
};

// One request, as a thread block sees it.
struct PlacedRequest : Request {
  int request;
  int diagonal;
  int64_t q_outer;
  int64_t kv_outer;
};

// A state's sums, then its peak and its total, padded to whole chunks.
constexpr int64_t state_floats(int64_t value_dim) { return value_dim + 4; }

// What the kernels of one call tell each other. The first one sets it up.
struct alignas(16) Notes {
  uint16_t nan_row[kWidestHead];  // Read in place of a page that the cache lacks.
  int32_t has_bad_length;
  int32_t has_result_to_redo;  // One that is not finite, perhaps only from a hidden value.
};

struct Layout {
  Cuts cuts;
  Work most;            // Sizes each grid, and the states.
  int64_t lengths = 0;  // These four are offsets in the workspace.
  int64_t notes = 0;
  int64_t requests = 0;
  int64_t states = 0;
};

}  // namespace tilery::ops::attention::cuda
