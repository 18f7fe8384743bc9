#include "ops/attention/merge.hpp"

#include <cmath>

#include "base/checks.hpp"
#include "base/elements.hpp"
#include "base/parallel.hpp"
#include "ops/attention/cuda/entries.hpp"
#include "ops/attention/kernels.hpp"

namespace tilery::ops::attention {
namespace {

constexpr Checks kMergeChecks("merge_attention", Devices::cpu_or_gpu);

void merge_states_of_row(const RowEntries& kernels, std::span<const AttentionState> states,
                         const MutableTensorView& out, const MutableTensorView& lse, int64_t row) {
  const int axes = lse.rank();
  const auto lse_of = [&](const AttentionState& state) {
    const float value =
        static_cast<const float*>(state.lse.data)[offset_of_row(state.lse, axes, row)];
    return std::isinf(value) ? -INFINITY : value;
  };
  float peak = -INFINITY;
  for (const AttentionState& state : states) peak = std::max(peak, lse_of(state));
  const auto weight_of = [&](const AttentionState& state) {
    const double own = lse_of(state);
    return own == -INFINITY ? 0 : std::exp(own - peak);
  };
  double total = 0;
  for (const AttentionState& state : states) total += weight_of(state);
  static_cast<float*>(lse.data)[offset_of_row(lse, axes, row)] =
      static_cast<float>(peak + std::log(total));

  constexpr int64_t kPiece = 256;
  const int64_t bytes = size_of(out.dtype);
  for (int64_t j = 0; j < out.shape.back(); j += kPiece) {
    const int64_t count = lesser(kPiece, out.shape.back() - j);
    std::array<float, kPiece> sums{};
    for (const AttentionState& state : states) {
      const double weight = weight_of(state);
      if (weight == 0) continue;  // Its values may be anything.
      const auto* values = static_cast<const std::byte*>(state.out.data);
      kernels.accumulate(out.dtype, values + (offset_of_row(state.out, axes, row) + j) * bytes,
                         count, static_cast<float>(weight / total), sums.data());
    }
    kernels.round(out.dtype, sums.data(), count,
                  static_cast<std::byte*>(out.data) + (offset_of_row(out, axes, row) + j) * bytes);
  }
}

}  // namespace

void check_states(std::span<const AttentionState> states) {
  kMergeChecks.require(!states.empty(), "states is empty, but must hold at least one (o, lse)");
  const TensorView& first = states[0].out;
  kMergeChecks.float_dtype("o", first.dtype);
  kMergeChecks.require(first.rank() > 0, "o has no axes, but must be [..., size]");
  for (const AttentionState& state : states) {
    kMergeChecks.exactly("a state's o", state.out, first.dtype, first.shape);
    kMergeChecks.dense("a state's o", state.out, first.rank() - 1);
    kMergeChecks.exactly("a state's lse", state.lse, DType::float32, leading_axes(first.shape));
  }
}

}  // namespace tilery::ops::attention

void tilery::merge_attention(std::span<const AttentionState> states, const MutableTensorView& out,
                             const MutableTensorView& lse, const Context& context) {
  using namespace ops::attention;
  check_states(states);
  kMergeChecks.exactly("out", out, states[0].out.dtype, states[0].out.shape);
  kMergeChecks.dense("out", out, out.rank() - 1);
  kMergeChecks.exactly("lse", lse, DType::float32, states[0].lse.shape);
  for (const AttentionState& state : states) {
    kMergeChecks.writable("out", out, {state.out, state.lse});
    kMergeChecks.writable("lse", lse, {state.out, state.lse, out});
  }
  if (out.device != kOnHost) {
    return cuda::merge(gpu::OpenQueue(kMergeChecks, out.device, context.stream), states, out, lse);
  }
  constexpr int64_t kRowsPerTask = 256;  // Worth waking a thread for.
  const int64_t rows = element_count(lse.shape);
  const RowEntries& kernels = row_entries(kMergeChecks);
  Workers(context.executor, kMaxThreads)
      .parallel_for(ceil_div(rows, kRowsPerTask), [&](int64_t task, int) {
        for (int64_t row = task * kRowsPerTask; row < lesser(rows, (task + 1) * kRowsPerTask);
             ++row) {
          merge_states_of_row(kernels, states, out, lse, row);
        }
      });
}
