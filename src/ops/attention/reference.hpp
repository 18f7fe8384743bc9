// Attention from its definition, in float64. Shares only the validation with the kernels.
#pragma once

#include <vector>

#include "ops/attention/problem.hpp"

namespace tilery::ops::attention {

class Reference {
 public:
  explicit Reference(const AttentionArgs& args);

  // A row's softmax over some of its keys: the weighted mean of V, and the log of the total.
  struct State {
    std::vector<double> mean;
    double lse;
  };

  State attend(int64_t request, int64_t head, int64_t query, Range keys) const;

  // Into args.out and args.lse, which may be of any float dtype.
  void write(const State& state, int64_t request, int64_t head, int64_t query) const;

  // Rows of the output, padding included.
  int64_t rows_of(int64_t request) const;

  const Inputs& inputs() const { return inputs_; }

 private:
  bool is_visible(int64_t request, int64_t head, int64_t query, int64_t key) const;
  int64_t query_offset(const TensorView& tensor, int64_t request, int64_t query,
                       int64_t head) const;
  int64_t key_offset(const TensorView& tensor, int64_t request, int64_t key, int64_t head) const;

  const AttentionArgs& args_;
  Inputs inputs_;
  std::vector<int64_t> first_query_rows_{0};
  std::vector<int64_t> first_key_rows_{0};
};

// Computes every `row_step`-th (query, head) row, in memory order, and leaves the others alone.
void reference(const AttentionArgs& args, int64_t row_step = 1);

}  // namespace tilery::ops::attention
