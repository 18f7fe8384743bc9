// The contract between attention's planner, its driver and its CPU kernels.
//
// A row is one query of one head. Its *state* over some keys is
//   values[j] = sum of 2^(score - peak) * V[key][j],   peak = the highest score,
//   total = sum of 2^(score - peak),
// with scores in units of log2. A request's keys are cut into chunks at fixed places. Each chunk's
// state is computed from nothing and the states are folded in order, so the bits of a result do
// not depend on which cores computed them.
//
// There are two kinds of kernel, prefill and decode. All of an instruction set's decode kernels
// round alike for one kind of cache, and a row's bits depend on no other row. That is what gives a
// token the same bits alone as among its drafts.
#pragma once

#include <cstddef>

#include "base/math.hpp"
#include "ops/attention/cpu/key_chunks.hpp"
#include "ops/attention/rows.hpp"
#include "ops/attention/scores.hpp"
#include "target/isa.hpp"
#include "tilery/tensor.hpp"

namespace tilery::ops::attention {

inline constexpr int64_t kWidestLanes = kLineBytes / 4;

// Prefill puts rows along the lanes, three vectors at a time.
inline constexpr int64_t kStripRows = 3 * kWidestLanes;

// Decode puts a head's elements along the lanes. It takes a request with up to 16 queries. It also
// takes one with too few rows to a KV head to pay for prefill's passes over one head at a time:
// up to 64, or with 64-byte vectors twice that, but never more than 64 queries.
inline constexpr int64_t kMaxDraftQueries = 16;
inline constexpr int64_t kMaxDecodeRows = 64;

// Up to this many rows read the cache in place. More share a copy of each block, *staged* in L1.
inline constexpr int64_t kMaxDirectRows = 12;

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
  int64_t slots = 0;                  // Decode's rows to one pass, over all heads; a multiple of 4.
  bool follows_long_streams = false;  // The core's own prefetcher does, better than software.
  int64_t queries = 0;
  int64_t sums = 0;
  int64_t statistics = 0;
  int64_t keys = 0;
  int64_t values = 0;
  int64_t staged = 0;
  int64_t scores = 0;
  int64_t states = 0;
  int64_t folded = 0;
};

// Where a query of a job comes from.
struct Query {
  int64_t request = 0;
  int64_t request_row = 0;  // Where its request begins in a packed tensor.
  int64_t index = 0;        // In its request.
  int64_t diagonal = 0;     // The key on its diagonal, counted from the cache's first.
};

// One tile, with everything that its kernel reads and writes.
struct Job {
  DType dtype = DType::float32;
  DType cache_dtype = DType::float32;  // The same, int8, or 16-bit floats under float32.
  int64_t head_dim = 0;
  int64_t value_dim = 0;
  int64_t q_heads = 0;
  int64_t group = 0;  // Query heads to a KV head.
  Scores scores{};

  Rows q{}, out{}, lse{};  // Of the whole batch. lse.data may be null.
  bool packed_queries = false;
  Query first_query{};
  const Query* gathered = nullptr;  // For a shared prefix: each query, in place of `first_query`.

  // Each from the request's start.
  Rows k{}, v{};
  Rows k_scale{}, v_scale{};  // For an int8 cache.
  Rows pages{};               // The request's row of the page table. Null if not paged.
  bool wide_pages = false;    // int64 rather than int32.
  int64_t page_size = 0;

  // Keys below count from this one, which may lie before the cache. It is a whole number of blocks
  // from the request's first token, so kernels align their blocks to 0.
  int64_t key_base = 0;

  Range kv_heads{};
  Range queries{};  // Each sees some key in the tile: query + low to query + high, inclusive.
  Range keys{};
  int64_t low = 0;
  int64_t high = 0;
  KeyChunks chunks{};

  // If the tile has only some of its rows' keys: where its states go, as [chunk][query][head].
  float* partial = nullptr;
  // If a shared prefix has yet to be merged in: where states go in place of results, [query][head].
  float* kept = nullptr;
  const ScratchLayout* layout = nullptr;

  // In units of log2, as scores are. With none given, they are 0 and -inf.
  float slope(int64_t query, int64_t head) const;
  float sink(int64_t head) const;

  TILERY_INLINE Query source_of(int64_t query) const {
    if (gathered != nullptr) return gathered[query];
    return {first_query.request, first_query.request_row, query, first_query.diagonal + query};
  }

  // Of q, out or lse.
  template <class T>
  TILERY_INLINE T* row_in(const Rows& rows, int64_t query, int64_t head) const {
    const Query source = source_of(query);
    return rows.at<T>(packed_queries ? source.request_row : source.request, source.index, head);
  }

  TILERY_INLINE int32_t diagonal_of(int64_t query) const {
    return static_cast<int32_t>(source_of(query).diagonal - key_base);
  }

  // It begins with the cache's first key.
  TILERY_INLINE const uint8_t* mask_row(int64_t query, int64_t head) const {
    const Query source = source_of(query);
    return scores.mask.row(source.request, head, source.index);
  }

  TILERY_INLINE Range keys_seen_by(Range some) const {
    return keys.intersect({some.begin + low, some.end + high});
  }

  TILERY_INLINE float* partial_state(int64_t chunk, int64_t query, int64_t head) const {
    const int64_t token =
        (chunk - chunks.chunk_of(keys.begin)) * queries.size() + query - queries.begin;
    return partial + (token * group + head % group) * row_stride(value_dim);
  }

  TILERY_INLINE float* kept_state(int64_t query, int64_t head) const {
    return kept + (query * q_heads + head) * row_stride(value_dim);
  }
};

using Attend = void (*)(const Job& job, std::byte* scratch);

// Decode with one way to multiply. A number is how many rows it takes together. A build leaves
// null those that its registers cannot hold, or that would be no faster than the next.
struct DecodeEntries {
  Attend direct2, direct4, direct8, staged;
};

// What a decode kernel multiplies: a cache of floats, or an int8 one in integers or as floats.
enum class Multiplies : uint8_t { floats, integers, widened };

struct Entries {
  Attend prefill;
  DecodeEntries decode[3];  // By Multiplies.

  // The parts of a merge. `folded` begins as zeros, which is the state over no keys.
  void (*fold)(float* folded, const float* state, int64_t value_dim);
  void (*finish)(const Job& job, const float* state, int64_t query, int64_t head);
};

}  // namespace tilery::ops::attention
