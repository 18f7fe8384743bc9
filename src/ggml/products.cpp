#include "ggml/products.hpp"

#include <cstring>
#include <numeric>

#include "ggml/host.hpp"
#include "ggml/views.hpp"
#include "ggml/weights.hpp"

namespace tilery::ggml {
namespace {

Runner::Key key_of(const Tensor& node, int64_t rows, const LutWeights& weights) {
  return {host().matmul, rows, weights.experts(), weights.n(), weights.k(), node.inputs[0]->type};
}

// Calls copy(row) for each, on several threads if that is worth waking them.
template <class Copy>
void for_each_row(Team& team, int64_t rows, int64_t row_bytes, const Copy& copy) {
  constexpr int64_t kBytesOfWorker = 1 << 17;
  struct Job {
    const Copy& copy;
    int64_t rows;
    int64_t workers;
  } job{copy, rows, std::clamp<int64_t>(rows * row_bytes / kBytesOfWorker, 1, team.concurrency())};
  const auto copy_share = [](void* state, int worker) noexcept {
    const auto& [copy_row, all, workers] = *static_cast<const Job*>(state);
    for (int64_t row = all * worker / workers; row < all * (worker + 1) / workers; ++row)
      copy_row(row);
  };
  team.run(static_cast<int>(job.workers), copy_share, &job);
}

}  // namespace

bool is_known_product(const Tensor& node) {
  const bool has_experts = node.op == host().expert_matmul;
  if (!has_experts && node.op != host().matmul) return false;
  const Tensor& weight = *node.inputs[0];
  return has_only_inputs(node, has_experts ? 3 : 2) && (weight.shape[2] > 1) == has_experts &&
         has_float_rows(*node.inputs[1]) && has_float_rows(node);
}

void multiply(const Tensor& node, Runner& runner) {
  const LutLinearArgs args{view_of(*node.inputs[1], {3, 2, 1, 0}), *packed_weights(*node.inputs[0]),
                           view_of(node, {3, 2, 1, 0})};
  const int64_t rows = node.shape[1] * node.shape[2] * node.shape[3];
  runner.run(args, key_of(node, rows, args.weights),
             [&](const Target& target) { return plan_lut_linear(problem_of(args), target); });
}

void ExpertProduct::multiply(const Tensor& node, Runner& runner) {
  // Its rows stay in the cache between the copies and the product.
  constexpr int32_t kPassSlots = 1024;
  sort_slots(node);
  for (int32_t first = 0; first < starts_.back(); first += kPassSlots)
    multiply_pass(node, first, std::min(kPassSlots, starts_.back() - first), runner);
}

// Slots with no expert get their zeros here.
void ExpertProduct::sort_slots(const Tensor& node) {
  const Tensor& ids = *node.inputs[2];
  const int64_t experts = node.inputs[0]->shape[2];
  const auto count = static_cast<int32_t>(ids.shape[0] * ids.shape[1]);
  const auto expert_of = [&](int32_t slot) {
    const int32_t id =
        *reinterpret_cast<const int32_t*>(ids.data + slot % ids.shape[0] * ids.byte_strides[0] +
                                          slot / ids.shape[0] * ids.byte_strides[1]);
    if (id < -1 || id >= experts) throw Error("an expert's id is " + std::to_string(id));
    return id;
  };
  starts_.assign(experts + 1, 0);
  for (int32_t slot = 0; slot < count; ++slot) {
    if (const int32_t expert = expert_of(slot); expert >= 0) {
      ++starts_[expert + 1];
    } else {
      std::memset(node.data + slot * node.byte_strides[1], 0, node.shape[0] * sizeof(float));
    }
  }
  std::partial_sum(starts_.begin(), starts_.end(), starts_.begin());
  slots_.resize(starts_.back());
  offsets_ = starts_;
  for (int32_t slot = 0; slot < count; ++slot) {
    if (const int32_t expert = expert_of(slot); expert >= 0) slots_[offsets_[expert]++] = slot;
  }
}

void ExpertProduct::multiply_pass(const Tensor& node, int32_t first, int32_t count,
                                  Runner& runner) {
  const LutWeights& weights = *packed_weights(*node.inputs[0]);
  const Tensor& x = *node.inputs[1];  // A row for each token, or for each slot.
  const int64_t choices = node.shape[1];
  const int64_t k = weights.k();
  const int64_t n = weights.n();
  auto* rows = rows_.reserve<float>(count * k);
  auto* results = results_.reserve<float>(count * n);
  std::ranges::transform(starts_, offsets_.begin(),
                         [&](int32_t start) { return std::clamp(start - first, 0, count); });

  for_each_row(runner.team(), count, 4 * k, [&](int64_t row) {
    const int64_t slot = slots_[first + row];
    const std::byte* from = x.data + slot / choices * x.byte_strides[2] +
                            slot % choices % x.shape[1] * x.byte_strides[1];
    std::memcpy(rows + row * k, from, k * sizeof(float));
  });
  const LutGroupedLinearArgs args{{rows, DType::float32, {count, k}},
                                  weights,
                                  {offsets_.data(), DType::int32, {std::ssize(offsets_)}},
                                  {results, DType::float32, {count, n}}};
  runner.run(args, key_of(node, count, weights), [&](const Target& target) {
    return plan_lut_grouped_linear(problem_of(args), target);
  });
  for_each_row(runner.team(), count, 4 * n, [&](int64_t row) {
    std::memcpy(node.data + slots_[first + row] * node.byte_strides[1], results + row * n,
                n * sizeof(float));
  });
}

}  // namespace tilery::ggml
