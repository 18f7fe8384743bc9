// What attention is asked to compute: validation, and which keys each query sees.
#pragma once

#include "base/checks.hpp"
#include "ops/attention/scores.hpp"
#include "plan/geometry.hpp"
#include "tilery/attention.hpp"

namespace tilery::ops::attention {

inline constexpr Checks kChecks("attention", Devices::cpu_or_gpu);

// A CPU takes float32 queries with a cache of 16-bit floats.
constexpr bool is_narrow_cache(DType dtype, DType cache_dtype) {
  return dtype == DType::float32 &&
         (cache_dtype == DType::float16 || cache_dtype == DType::bfloat16);
}

enum AxisIndex : uint8_t { kRequest, kHead, kQuery, kKey, kRank };

inline constexpr int64_t kMaxHeads = 1 << 20;
inline constexpr int64_t kMaxHeadDim = 1 << 20;

std::string_view name_of(Causal causal);

void validate(const AttentionProblem& problem);

inline int64_t value_dim_of(const AttentionProblem& problem) {
  return problem.value_dim.value_or(problem.head_dim);
}

inline int64_t kv_start_of(const AttentionProblem& problem, int64_t request) {
  return problem.kv_starts.empty() ? 0 : problem.kv_starts[request];
}

inline int64_t kv_origin_of(const AttentionProblem& problem, int64_t request) {
  return problem.kv_origins.empty() ? kv_start_of(problem, request) : problem.kv_origins[request];
}

// The name of an option that only a CPU has kernels for, if any is set.
template <class Options>
std::string_view cpu_option_in(const Options& options, bool has_origins) {
  if (options.invariant) return "invariant";
  if (options.shared_prefix != 0) return "shared_prefix";
  return has_origins ? "kv_origins" : "";
}

Reach reach_of(Causal causal, Window window);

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

Band band_of(const Reach& reach, int64_t q_len, int64_t kv_len);

// One region per request. Queries that see no key are outside its band. If any share a prefix, one
// more region follows: see prefix.hpp.
Space space_of(const AttentionProblem& problem);

// See ops/run.hpp. Only problem() and plan() allocate.
class Checked {
 public:
  explicit Checked(const AttentionArgs& args);

  int device() const { return args_.q.device; }
  AttentionProblem problem() const;
  Plan plan(const Target& target) const;
  void run(const Plan& plan, const Context& context) const;

  const AttentionArgs& args() const { return args_; }
  const Scores& scores() const { return scores_; }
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
  int64_t kv_origin(int64_t request) const {
    return args_.kv_origins ? (*args_.kv_origins)[request] : kv_start(request);
  }
  Range keys_read_by(int64_t request) const;
  int64_t q_heads() const { return args_.q.shape[args_.q.rank() - 2]; }
  int64_t kv_heads() const { return args_.k.shape[args_.k.rank() - 2]; }
  double scale() const;

  // Each broadcast to its full shape.
  const std::optional<TensorView>& slopes() const { return slopes_; }
  const std::optional<TensorView>& k_scale() const { return k_scale_; }
  const std::optional<TensorView>& v_scale() const { return v_scale_; }

  Dims out_shape() const;
  Dims lse_shape() const;

  void check_page_table() const;

 private:
  void check_tensors() const;
  void find_batch();
  void check_lengths() const;
  void check_mask();
  void check_head_terms();
  void check_cpu_options() const;
  void check_outputs() const;
  void check_planned(const AttentionProblem& planned) const;

  const AttentionArgs& args_;
  int64_t batch_ = -1;
  Scores scores_;
  std::optional<TensorView> slopes_;
  std::optional<TensorView> k_scale_;
  std::optional<TensorView> v_scale_;
};

inline Checked resolve(const AttentionArgs& args) { return Checked(args); }

}  // namespace tilery::ops::attention
