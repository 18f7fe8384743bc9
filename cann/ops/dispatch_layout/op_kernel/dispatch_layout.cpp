// Reads the vendor's record. Each block takes its tokens as one tile, counts them privately, and
// adds its counts to the outputs. An id outside the experts counts for nothing.
#include "../../common/kernel.hpp"
#include "dispatch_layout_tiling.h"

extern "C" __global__ __aicore__ void dispatch_layout(GM_ADDR topk_idx, GM_ADDR tokens_per_rank,
                                                      GM_ADDR tokens_per_expert,
                                                      GM_ADDR is_token_in_rank,
                                                      GM_ADDR /*workspace*/, GM_ADDR tiling_data) {
  using namespace AscendC;
  using namespace tilery::cann_ops;
  REGISTER_TILING_DEFAULT(DispatchLayoutTilingData);
  GET_TILING_DATA_WITH_STRUCT(DispatchLayoutTilingData, tiling, tiling_data);
  const int64_t ranks = tiling.numRanks;
  const int64_t experts = tiling.numExperts;
  const int64_t choices = tiling.numTopk;
  const Share own = share_of(tiling.numTokens, GetBlockNum(), GetBlockIdx());
  const int64_t tokens = own.end - own.begin;
  if (tokens == 0) return;

  TPipe pipe;
  const auto ids = allocate<int64_t>(pipe, tokens * choices);
  const auto flags = allocate<int32_t>(pipe, tokens * ranks);
  const auto per_rank = allocate<int32_t>(pipe, ranks);
  const auto per_expert = allocate<int32_t>(pipe, experts);
  load(ids, global<int64_t>(topk_idx)[own.begin * choices], tokens * choices);
  Duplicate(flags, 0, tokens * ranks);
  Duplicate(per_rank, 0, ranks);
  Duplicate(per_expert, 0, experts);
  order<HardEvent::MTE2_S>();
  order<HardEvent::V_S>();

  for (int64_t i = 0; i < tokens * choices; ++i) {
    const int64_t expert = ids.GetValue(i);
    if (expert < 0 || expert >= experts) continue;
    per_expert.SetValue(expert, per_expert.GetValue(expert) + 1);
    const int64_t rank = expert / (experts / ranks);
    const int64_t flag = i / choices * ranks + rank;
    per_rank.SetValue(rank, per_rank.GetValue(rank) + 1 - flags.GetValue(flag));
    flags.SetValue(flag, 1);
  }

  order<HardEvent::S_MTE3>();
  store(global<int32_t>(is_token_in_rank)[own.begin * ranks], flags, tokens * ranks);
  SetAtomicAdd<int32_t>();
  store(global<int32_t>(tokens_per_rank), per_rank, ranks);
  store(global<int32_t>(tokens_per_expert), per_expert, experts);
  SetAtomicNone();
}
