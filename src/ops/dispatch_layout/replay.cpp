#include "ops/dispatch_layout/reference.hpp"
#include "plan/geometry.hpp"

namespace tilery::ops::dispatch_layout {

ReplayResult replay(const DispatchLayoutProblem& problem, const Tiling& tiling) {
  const auto [tokens, choices, experts, ranks, uneven] = problem;
  Replay replay(tiling, 0);
  DispatchLayoutArgs whole{replay.integers(DType::int64, {tokens, choices}, 0, experts - 1),
                           experts,
                           ranks,
                           replay.zeros(DType::int32, {ranks}),
                           replay.zeros(DType::int32, {experts}),
                           replay.zeros(DType::boolean, {tokens, ranks})};
  if (uneven) whole.expert_ranks = replay.integers(DType::int32, {experts}, 0, ranks - 1);
  DispatchLayoutArgs tiled = whole;
  tiled.per_rank = replay.zeros(DType::int32, {ranks});
  tiled.per_expert = replay.zeros(DType::int32, {experts});
  tiled.is_token_in_rank = replay.like(whole.is_token_in_rank);
  replay.fill();
  reference(whole);

  // Tiles add to the counts, which the caller zeroes, so only the flags can be poisoned.
  Replay::poison(tiled.is_token_in_rank, whole.is_token_in_rank);
  replay.for_each_tile([&](int64_t, const Box& box) { reference_tokens(tiled, along(box, 0)); });
  replay.compare("is_token_in_rank", tiled.is_token_in_rank, whole.is_token_in_rank);
  replay.compare("per_rank", tiled.per_rank, whole.per_rank);
  replay.compare("per_expert", tiled.per_expert, whole.per_expert);
  return replay.result();
}

}  // namespace tilery::ops::dispatch_layout
