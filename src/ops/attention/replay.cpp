// Each head of each tile is one call of the CPU kernels, on that tile's queries and keys alone.
#include <cmath>
#include <numeric>

#include "base/allow_interrupt.hpp"
#include "base/elements.hpp"
#include "ops/attention/prefix.hpp"
#include "ops/attention/reference.hpp"

namespace tilery::ops::attention {
namespace {

// Some tokens of one head, from a dense [tokens, heads, size].
TensorView head_slice(const TensorView& tensor, int64_t first_token, int64_t tokens, int64_t head) {
  return {static_cast<const float*>(tensor.data) + offset_of(tensor, first_token, head),
          DType::float32,
          {tokens, 1, tensor.shape[2]},
          tensor.strides};
}

void merge_row(std::span<float> row, float& lse, const float* part, float part_lse) {
  const double peak = std::max(lse, part_lse);
  const double old_weight = std::exp(lse - peak);
  const double new_weight = std::exp(part_lse - peak);
  for (float& value : row) {
    value =
        static_cast<float>((old_weight * value + new_weight * *part++) / (old_weight + new_weight));
  }
  lse = static_cast<float>(peak + std::log(old_weight + new_weight));
}

}  // namespace

ReplayResult replay(const AttentionProblem& problem, const Tiling& tiling) {
  const int64_t heads = problem.q_heads;
  const int64_t size = value_dim_of(problem);
  std::vector<int64_t> first_query{0};
  std::vector<int64_t> first_key{0};
  std::partial_sum(problem.q_lens.begin(), problem.q_lens.end(), std::back_inserter(first_query));
  std::partial_sum(problem.kv_lens.begin(), problem.kv_lens.end(), std::back_inserter(first_key));
  double work = 0;
  for (const Region& region : tiling.space.regions) {
    work += band_area(along(region.box, kQuery), along(region.box, kKey),
                      region.band.value_or(Band{})) *
            static_cast<double>(heads * (problem.head_dim + size));
  }
  Replay replay(tiling, work);

  const MutableTensorView expected_lse = replay.zeros(DType::float32, {first_query.back(), heads});
  AttentionArgs whole{.q = replay.floats({first_query.back(), heads, problem.head_dim}),
                      .k = replay.floats({first_key.back(), problem.kv_heads, problem.head_dim}),
                      .v = replay.floats({first_key.back(), problem.kv_heads, size}),
                      .out = replay.zeros(DType::float32, {first_query.back(), heads, size}),
                      .lse = expected_lse,
                      .q_lens = problem.q_lens,
                      .kv_lens = problem.kv_lens,
                      .causal = problem.causal,
                      .window = problem.window};
  if (!problem.kv_starts.empty()) whole.kv_starts = problem.kv_starts;
  const MutableTensorView out = replay.like(whole.out);
  const MutableTensorView lse = replay.like(expected_lse);
  replay.count_bytes(saturating_product(element_count(lse.shape), sizeof(int64_t)));  // `writers`.
  replay.fill();
  // The plain reference gives as many rows as it can in a second, and one whole call the others.
  tilery::attention(whole);
  reference(whole, static_cast<int64_t>(work / 1e8) | 1);

  Replay::poison(out, whole.out);
  Replay::poison(lse, expected_lse);
  const auto row_of = [&](int64_t row) {
    return std::span(static_cast<float*>(out.data) + row * size, size);
  };
  auto* lses = static_cast<float*>(lse.data);
  std::vector<int64_t> writers(element_count(lse.shape), -1);
  for (int64_t row = 0; row < std::ssize(writers); ++row) {
    if (!std::isinf(read_element(expected_lse, row))) continue;
    std::fill(row_of(row).begin(), row_of(row).end(), 0.0F);  // It sees no key, and needs no tile.
    lses[row] = -INFINITY;
  }

  const auto attend = [&](int64_t core, const Box& loose) {
    const int64_t request = loose.begin[kRequest];
    const Band band = tiling.space.regions[request].band.value_or(Band{});
    const Box box = shrink_to_band(loose, band);
    if (is_empty(box, kRank)) return;
    const int64_t queries = along(box, kQuery).size();
    const int64_t keys = along(box, kKey).size();
    const int64_t diagonal = box.end[kKey] - box.end[kQuery];
    std::vector<float> part(queries * size);
    std::vector<float> part_lse(queries);
    for (int64_t head = box.begin[kHead]; head < box.end[kHead]; ++head) {
      const int64_t kv_head = head / (heads / problem.kv_heads);
      const int64_t first = first_query[request] + box.begin[kQuery];
      tilery::attention(
          {.q = head_slice(whole.q, first, queries, head),
           .k = head_slice(whole.k, first_key[request] + box.begin[kKey], keys, kv_head),
           .v = head_slice(whole.v, first_key[request] + box.begin[kKey], keys, kv_head),
           .out = {part.data(), DType::float32, {queries, 1, size}},
           .lse = MutableTensorView(part_lse.data(), DType::float32, {queries, 1}),
           .window = {diagonal - band.low, band.high - diagonal}});
      for (int64_t i = 0; i < queries; ++i) {
        allow_interrupt();
        const int64_t row = (first + i) * heads + head;
        if (writers[row] >= 0 && replay.combines(writers[row], core)) {
          merge_row(row_of(row), lses[row], &part[i * size], part_lse[i]);
        } else {
          std::copy_n(&part[i * size], size, row_of(row).begin());
          lses[row] = part_lse[i];
        }
        writers[row] = core;
      }
    }
  };
  const int64_t batch = std::ssize(problem.q_lens);
  replay.for_each_tile([&](int64_t core, const Box& box) {
    if (box.begin[kRequest] < batch) return attend(core, box);
    int64_t gathered = 0;
    for (int64_t request = 0; request < batch; ++request) {
      if (!shares_prefix(problem, tiling.space, request)) continue;
      const Range queries{box.begin[kQuery] - gathered, box.end[kQuery] - gathered};
      gathered += problem.q_lens[request];
      attend(core, box_of({{request, request + 1},
                           along(box, kHead),
                           queries.intersect({0, problem.q_lens[request]}),
                           along(box, kKey)}));
    }
  });
  // Some tens of float32 steps, at the size of these values.
  replay.compare("out", out, whole.out, 2e-5);
  replay.compare("lse", lse, expected_lse, 2e-5);
  return replay.result();
}

}  // namespace tilery::ops::attention
