// Runs a graph on ggml's CPU back end, with tilery's nodes made custom ones for the while. So the
// graph is not split, and there is one pool of threads.
#pragma once

#include <deque>
#include <functional>

#include "ggml/mask.hpp"
#include "ggml/products.hpp"

namespace tilery::ggml {

class GraphRunner {
 public:
  GraphRunner();

  // run_stock() has ggml compute the graph as it then is.
  Status compute(Graph* graph, const std::function<Status()>& run_stock);

 private:
  struct Node {
    Tensor& tensor;
    Op op;  // These two are what the tensor had.
    OpParams params;
    const Mask* mask;
    std::atomic<bool> is_done = false;
  };

  struct ReadMask {
    const Tensor* tensor = nullptr;
    int64_t tokens = 0;
    bool is_usable = false;
    Mask mask;
  };

  void take_nodes(Graph* graph);
  bool try_to_take(Tensor& tensor, Graph* graph);
  const Mask* read_mask(const Tensor& mask, int64_t tokens, Graph* graph);
  static void enter(Tensor* tensor, int thread, int threads, void* self);
  void run_node(const Node& node) noexcept;

  Op custom_op_ = 0;
  OpParams custom_params_{};
  std::deque<Node> nodes_;
  // Addresses are reused, so each run reads its masks anew. Only their memory is kept.
  std::deque<ReadMask> masks_;
  size_t masks_read_ = 0;
  Runner runner_;
  ExpertProduct experts_;
  std::string error_;
};

}  // namespace tilery::ggml
