#include "ggml/graph.hpp"

#include <cstdio>

#include "ggml/attention.hpp"
#include "ggml/host.hpp"
#include "ggml/report.hpp"
#include "ggml/weights.hpp"

namespace tilery::ggml {
namespace {

bool computes(const Tensor& node) {
  return (node.flags & kMustBeComputed) != 0 && std::ranges::count(node.shape, 0) == 0 &&
         std::ranges::count(host().views, node.op) == 0;
}

// A tensor that holds a mask's values before the graph runs. Null if there is none.
const Tensor* values_before_run(const Tensor& mask, Graph* graph) {
  if (mask.op == host().leaf) return &mask;
  if (mask.op != host().copy) return nullptr;
  for (int i = 0, count = host().node_count(graph); i < count; ++i) {
    if (host().node(graph, i) != &mask) continue;
    const Tensor& source = *mask.inputs[0];
    const bool is_input =
        source.op == host().leaf && source.type == kF32 && source.shape == mask.shape;
    return is_input ? &source : nullptr;
  }
  return &mask;  // An earlier part of a split graph made it.
}

}  // namespace

GraphRunner::GraphRunner() {
  constexpr int kAllThreads = -1;
  alignas(64) std::array<std::byte, 2 * sizeof(Tensor)> memory{};
  TensorPool* pool = host().new_pool({memory.size(), memory.data(), true});
  const Tensor& custom =
      *host().new_custom_node(pool, kF32, 1, 1, 1, 1, nullptr, 0, enter, kAllThreads, this);
  custom_op_ = custom.op;
  custom_params_ = custom.params;
  host().free_pool(pool);
}

Status GraphRunner::compute(Graph* graph, const std::function<Status()>& run_stock) {
  Status status = kFailed;
  error_.clear();
  try {
    take_nodes(graph);
    Report::of_process().note_run(std::ranges::find(nodes_, host().attention, &Node::op) !=
                                  nodes_.end());
    status = run_stock();
  } catch (const std::exception& error) {
    error_ = error.what();
  }
  for (const Node& node : nodes_) {
    node.tensor.op = node.op;
    node.tensor.params = node.params;
  }
  nodes_.clear();
  masks_read_ = 0;
  if (error_.empty()) return status;
  std::fprintf(stderr, "tilery: error: %s\n", error_.c_str());
  return kFailed;
}

void GraphRunner::take_nodes(Graph* graph) {
  for (int i = 0, count = host().node_count(graph); i < count; ++i) {
    Tensor& tensor = *host().node(graph, i);
    if (!computes(tensor)) continue;
    const bool is_taken = try_to_take(tensor, graph);
    for (const Tensor* input : tensor.inputs) {
      const bool is_packed =
          is_taken && input == tensor.inputs[0] && nodes_.back().op != host().attention;
      if (input != nullptr && !is_packed) restore_bytes(*input);
    }
  }
}

bool GraphRunner::try_to_take(Tensor& tensor, Graph* graph) {
  const Mask* mask = nullptr;
  if (is_known_attention(tensor)) {
    if (const Tensor* values = mask_of(tensor)) {
      mask = read_mask(*values, tensor.shape[2], graph);
      if (mask == nullptr) return false;
    }
  } else if (!is_known_product(tensor) || packed_weights(*tensor.inputs[0]) == nullptr) {
    return false;
  }
  nodes_.emplace_back(tensor, tensor.op, tensor.params, mask);
  tensor.op = custom_op_;
  tensor.params = custom_params_;
  tensor.params.back() = static_cast<int32_t>(nodes_.size() - 1);  // ggml uses only the first few.
  return true;
}

const Mask* GraphRunner::read_mask(const Tensor& mask, int64_t tokens, Graph* graph) {
  for (size_t i = 0; i < masks_read_; ++i) {
    const ReadMask& known = masks_[i];
    if (known.tensor == &mask && known.tokens == tokens)
      return known.is_usable ? &known.mask : nullptr;
  }
  if (masks_read_ == masks_.size()) masks_.emplace_back();
  ReadMask& own = masks_[masks_read_++];
  const Tensor* values = values_before_run(mask, graph);
  own.tensor = &mask;
  own.tokens = tokens;
  own.is_usable = values != nullptr && own.mask.read(*values, tokens);
  return own.is_usable ? &own.mask : nullptr;
}

void GraphRunner::enter(Tensor* tensor, int thread, int threads, void* self) {
  auto& own = *static_cast<GraphRunner*>(self);
  Node& node = own.nodes_[tensor->params.back()];
  Team& team = own.runner_.team();
  if (thread > 0) return team.serve_until([&] { return node.is_done.load(); });
  team.set_size(threads);
  if (own.error_.empty()) own.run_node(node);
  node.is_done = true;
}

void GraphRunner::run_node(const Node& node) noexcept {
  try {
    if (node.op == host().attention) {
      attend(node.tensor, node.params, node.mask, runner_);
    } else if (node.op == host().matmul) {
      multiply(node.tensor, runner_);
    } else {
      experts_.multiply(node.tensor, runner_);
    }
  } catch (const std::exception& error) {
    error_ = error.what();
  }
}

}  // namespace tilery::ggml
