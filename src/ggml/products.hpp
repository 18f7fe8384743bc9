// ggml's MUL_MAT and MUL_MAT_ID, on packed weights.
#pragma once

#include "ggml/abi.hpp"
#include "ggml/runner.hpp"

namespace tilery::ggml {

// Whether the node is one of those two, in a form that we compute if its weights are packed.
bool is_known_product(const Tensor& node);

void multiply(const Tensor& node, Runner& runner);

// A *slot* is one of a token's choices of expert, and one row of the result.
class ExpertProduct {
 public:
  void multiply(const Tensor& node, Runner& runner);

 private:
  void sort_slots(const Tensor& node);
  void multiply_pass(const Tensor& node, int32_t first, int32_t count, Runner& runner);

  std::vector<int32_t> slots_;    // By expert.
  std::vector<int32_t> starts_;   // Where each expert's begin.
  std::vector<int32_t> offsets_;  // The same, within a pass.
  Room rows_;
  Room results_;
};

}  // namespace tilery::ggml
