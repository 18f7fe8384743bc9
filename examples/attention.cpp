// One plan for a batch, then a run for each layer that allocates nothing.
#include <cstdio>
#include <vector>

#include "tilery/tilery.hpp"

int main() try {
  constexpr int64_t kHeads = 4;
  constexpr int64_t kSize = 64;
  const std::vector<int64_t> q_lens{3, 1};
  const std::vector<int64_t> kv_lens{3, 100};
  const std::vector<float> q(4 * kHeads * kSize, 0.5F);
  const std::vector<float> k(103 * kSize, 0.25F);
  const std::vector<float> v(103 * kSize, 2.0F);
  std::vector<float> out(q.size());

  using tilery::DType;
  const tilery::AttentionArgs args{.q = {q.data(), DType::float32, {4, kHeads, kSize}},
                                   .k = {k.data(), DType::float32, {103, 1, kSize}},
                                   .v = {v.data(), DType::float32, {103, 1, kSize}},
                                   .out = {out.data(), DType::float32, {4, kHeads, kSize}},
                                   .q_lens = q_lens,
                                   .kv_lens = kv_lens,
                                   .causal = tilery::Causal::bottom_right};
  const tilery::Plan plan = tilery::plan_attention(tilery::problem_of(args));
  std::vector<std::byte> workspace(plan.workspace_bytes());
  for (int layer = 0; layer < 32; ++layer) tilery::run(plan, args, {.workspace = workspace});

  std::printf("%zu findings, out = %.3f\n", tilery::check(plan).size(), out.back());
  return 0;
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
