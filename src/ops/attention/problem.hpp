// What attention is asked to compute: validation, and which keys each query sees.
#pragma once

#include "base/checks.hpp"
#include "plan/geometry.hpp"
#include "tilery/attention.hpp"

namespace tilery::ops::attention {

inline constexpr Checks kChecks("attention", Devices::cpu_or_gpu);

enum AxisIndex : uint8_t { kRequest, kHead, kQuery, kKey, kRank };

// Positions, rounded up to a block, must fit a 32-bit lane.
inline constexpr int64_t kMaxLength = (int64_t{1} << 31) - 129;
inline constexpr int64_t kMaxHeads = 1 << 20;
inline constexpr int64_t kMaxHeadDim = 1 << 20;

std::string_view name_of(Causal causal);

void validate(const AttentionProblem& problem);

inline int64_t value_dim_of(const AttentionProblem& problem) {
  return problem.value_dim.value_or(problem.head_dim);
}

// The key on the diagonal of a request's first query.
inline int64_t diagonal_of(Causal causal, int64_t q_len, int64_t kv_len) {
  return causal == Causal::top_left ? 0 : kv_len - q_len;
}

// Checks that attention shares with the calls that fill its cache.
void check_token_rows(const Checks& checks, std::string_view name, const TensorView& tensor);
void check_length(const Checks& checks, std::string_view name, int64_t request, int64_t length,
                  int64_t most);
void check_pages(const Checks& checks, const TensorView& page_table, const TensorView& cache,
                 int64_t request, Range tokens);

// The scales of an int8 cache, one to each of its rows; nothing for a cache of floats.
std::optional<TensorView> scales_of(const Checks& checks, std::string_view name,
                                    const std::optional<TensorView>& scales,
                                    const TensorView& cache);

// One region per request. Queries that see no key are outside its band.
Space space_of(const AttentionProblem& problem);

// The inputs of one call, validated. Allocates nothing.
class Inputs {
 public:
  explicit Inputs(const AttentionArgs& args);

  int64_t batch() const { return batch_; }
  bool has_device_lengths() const;
  int64_t q_capacity() const { return args_.q.shape[args_.q.rank() - 3]; }
  int64_t kv_capacity() const;

  // For a length that is on a device, the most that it can be; for a start, the least.
  int64_t q_len(int64_t request) const;
  int64_t kv_len(int64_t request) const;
  int64_t kv_start(int64_t request) const {
    return args_.kv_starts ? (*args_.kv_starts)[request] : 0;
  }
  int64_t q_heads() const { return args_.q.shape[args_.q.rank() - 2]; }
  int64_t kv_heads() const { return args_.k.shape[args_.k.rank() - 2]; }
  double scale() const;

  // The mask's steps along request, head, query and key; 0 where it is broadcast.
  const Point& mask_strides() const { return mask_strides_; }

  // Each broadcast to its full shape.
  const std::optional<TensorView>& slopes() const { return slopes_; }
  const std::optional<TensorView>& k_scale() const { return k_scale_; }
  const std::optional<TensorView>& v_scale() const { return v_scale_; }

  Dims out_shape() const;
  Dims lse_shape() const;

  void check_outputs() const;
  void check_page_table() const;
  void check_planned(const AttentionProblem& planned) const;

 private:
  void check_tensors() const;
  void find_batch();
  void check_lengths() const;
  void check_mask();
  void check_head_terms();

  const AttentionArgs& args_;
  int64_t batch_ = -1;
  Point mask_strides_{};
  std::optional<TensorView> slopes_;
  std::optional<TensorView> k_scale_;
  std::optional<TensorView> v_scale_;
};

}  // namespace tilery::ops::attention
