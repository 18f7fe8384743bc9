// The contract between dispatch_layout's planner, driver and CPU kernels.
#pragma once

#include <cstddef>

#include "base/math.hpp"
#include "target/isa.hpp"

namespace tilery::ops::dispatch_layout {

// Flags are summed in bytes, for this many tokens at most.
inline constexpr int64_t kMaxTokenBlock = 255;

// Offsets into a core's scratch. The counts add up over all the tiles that a thread takes.
struct ScratchLayout {
  int64_t token_block = 0;
  int64_t per_expert = 0;  // int32 [1 + experts]. The first counts the ids that are skipped.
  int64_t per_rank = 0;    // int32 [ranks]
  int64_t masks = 0;       // uint64 [token_block][words], a bit for each rank.
};

// Tables are indexed by id + 1, so that -1 needs no branch.
struct RankTables {
  uint64_t* bit = nullptr;  // 1 << (rank % 64); 0 for no expert.
  int32_t* word = nullptr;  // rank / 64
};

struct Job {
  const void* ids = nullptr;
  bool wide_ids = false;  // int64 rather than int32.
  int64_t id_stride = 0;  // Elements from one token to the next.
  int64_t top_k = 0;
  int64_t experts = 0;
  int64_t ranks = 0;
  bool ignore_invalid = false;  // If not, the ids have been checked.
  RankTables tables{};
  uint8_t* flags = nullptr;
  bool wide_flags = false;  // int32 rather than bool.
  ScratchLayout layout{};
};

struct Entries {
  bool (*ids_in_range)(const Job& job, Range tokens);
  void (*lay_out)(const Job& job, Range tokens, std::byte* scratch);
};

}  // namespace tilery::ops::dispatch_layout
