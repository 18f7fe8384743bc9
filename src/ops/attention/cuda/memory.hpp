// Each kernel's shared memory. A plan's buffers are measured on these same structs.
#pragma once

#include <cstddef>

#include "ops/attention/cuda/cuts.hpp"
#include "tilery/plan.hpp"

namespace tilery::ops::attention::cuda {

template <int kHead, class Task = PlacedRequest>
struct PrefillMemory {
  static constexpr int kRows = prefill_rows(kHead);
  static constexpr int kKeys = prefill_keys(kHead);

  std::byte queries[kRows][shared_row_bytes(kHead)];  // And, at the end, results.
  std::byte keys[kKeys][shared_row_bytes(kHead)];
  std::byte values[kKeys][shared_row_bytes(kHead)];
  const std::byte* addresses[2][2 * kKeys];  // Of K's rows, then V's.
  Task task;                                 // Here, it takes no registers.
};

template <int kHead>
struct DecodeMemory {
  struct Stage {
    std::byte keys[kDecodeKeysOfWarp][shared_row_bytes(kHead)];
    std::byte values[kDecodeKeysOfWarp][shared_row_bytes(kHead)];
  };
  struct Warp {
    union {
      Stage stages[kDecodeStages];
      float states[kMmaRows][state_floats(kHead)];
    };
    const std::byte* addresses[2 * kDecodeKeysOfWarp];  // Of K's rows, then V's.
  };

  std::byte queries[kMmaRows][shared_row_bytes(kHead)];
  const std::byte* query_addresses[kMmaRows];
  Warp warps[decode_warps(kHead)];
};

inline constexpr int kKeysByRows = 32;    // At a time: one for each lane.
inline constexpr int kColumnsOfLane = 8;  // Wider values take several passes over the keys.

struct Weighed {
  const std::byte* values;
  float weight;
};

struct ByRowsMemory {
  Weighed weighed[kKeysByRows];
};

template <int kHead>
std::vector<Buffer> prefill_buffers() {
  using Memory = PrefillMemory<kHead>;
  return {{"shared", "queries", sizeof(Memory::queries)},
          {"shared", "keys", sizeof(Memory::keys)},
          {"shared", "values", sizeof(Memory::values)},
          {"shared", "row addresses", sizeof(Memory::addresses)},
          {"shared", "request", sizeof(Memory::task)},
          {"registers", "sums", int64_t{4} * Memory::kRows * kHead},
          {"registers", "scores", int64_t{4} * Memory::kRows * Memory::kKeys}};
}

template <int kHead>
std::vector<Buffer> decode_buffers() {
  using Memory = DecodeMemory<kHead>;
  constexpr int64_t kWarps = decode_warps(kHead);
  return {{"shared", "queries", sizeof(Memory) - sizeof(Memory::warps)},
          {"shared", "a warp's keys and values", sizeof(typename Memory::Warp), kWarps},
          {"registers", "sums", int64_t{4} * kMmaRows * kHead, kWarps},
          {"registers", "scores", int64_t{4} * kMmaRows * kDecodeKeysOfWarp, kWarps}};
}

inline std::vector<Buffer> by_rows_buffers() {
  return {{"shared", "weights", sizeof(ByRowsMemory)},
          {"registers", "sums", int64_t{4} * kColumnsOfLane * kKeysByRows}};
}

}  // namespace tilery::ops::attention::cuda
