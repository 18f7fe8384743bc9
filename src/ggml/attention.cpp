// q is [D, tokens, heads, streams], k and v are [D, keys, KV heads, streams], and the result is
// [D, heads, tokens, streams].
#include "ggml/attention.hpp"

#include <bit>
#include <cstring>

#include "ggml/host.hpp"
#include "ggml/views.hpp"

namespace tilery::ggml {
namespace {

enum Input : uint8_t { kQ, kK, kV, kMask, kSinks, kCells, kInputCount };
enum Param : uint8_t { kScale, kAlibi, kSoftcap };

float param(const OpParams& params, Param which) { return std::bit_cast<float>(params[which]); }

// Some tokens or keys of one stream, along the first of `axes`.
MutableTensorView part_of(const Tensor& tensor, const Dims& axes, int64_t stream, int64_t first,
                          int64_t count) {
  MutableTensorView view = view_of(tensor, axes);
  view.data = tensor.data + stream * tensor.byte_strides[3] + first * tensor.byte_strides[axes[0]];
  view.shape[0] = count;
  return view;
}

// From ggml 1.0 on, a list may say which cell of the cache each key is in. Those are pages of one
// key. The list's padding is hidden by the mask, but must name some page.
std::vector<int32_t> page_table_of(const Tensor& cells, const Segment& segment) {
  const auto* first =
      reinterpret_cast<const int32_t*>(cells.data + segment.stream * cells.byte_strides[1]) +
      segment.first_key;
  std::vector<int32_t> table(first, first + segment.keys);
  for (int32_t& page : table) page = std::max(page, 0);
  return table;
}

void attend_segment(const Tensor& node, const OpParams& params, const Segment& segment,
                    Runner& runner) {
  const auto& [stream, first_token, tokens, first_key, keys, is_causal, visible] = segment;
  const Tensor& k = *node.inputs[kK];
  const Tensor& v = *node.inputs[kV];
  AttentionArgs args{.q = part_of(*node.inputs[kQ], {1, 2, 0}, stream, first_token, tokens),
                     .k = {},
                     .v = {},
                     .out = part_of(node, {2, 1, 0}, stream, first_token, tokens),
                     .causal = is_causal ? Causal::bottom_right : Causal::none,
                     .scale = param(params, kScale)};
  std::vector<int32_t> table;
  if (const Tensor* cells = node.inputs[kCells]) {
    table = page_table_of(*cells, segment);
    args.page_table = TensorView(table.data(), DType::int32, {1, keys});
    args.k = view_of(k, {1, 3, 2, 0});
    args.v = view_of(v, {1, 3, 2, 0});
  } else {
    args.k = part_of(k, {1, 2, 0}, stream, first_key, keys);
    args.v = part_of(v, {1, 2, 0}, stream, first_key, keys);
  }
  if (visible != nullptr)
    args.mask = TensorView(visible, DType::boolean, {tokens, keys}, {mask_of(node)->shape[0], 1});
  if (param(params, kSoftcap) != 0) args.softcap = param(params, kSoftcap);
  if (const Tensor* sinks = node.inputs[kSinks]) args.sinks = view_of(*sinks, {0});

  const Runner::Key key{host().attention, tokens,     keys,       is_causal ? 1 : 0,
                        node.shape[1],    k.shape[2], k.shape[0], v.shape[0]};
  runner.run(args, key,
             [&](const Target& target) { return plan_attention(problem_of(args), target); });
}

}  // namespace

bool is_known_attention(const Tensor& node) {
  if (node.op != host().attention || !has_only_inputs(node, kInputCount)) return false;
  const Tensor& q = *node.inputs[kQ];
  const Tensor& k = *node.inputs[kK];
  const Tensor& v = *node.inputs[kV];
  const Tensor* mask = mask_of(node);
  const Tensor* cells = node.inputs[kCells];
  const bool has_known_cache = (k.type == kF16 || k.type == kBF16) && v.type == k.type &&
                               k.byte_strides[0] == 2 && v.byte_strides[0] == 2 &&
                               k.shape[2] == v.shape[2] && k.shape[3] == v.shape[3] &&
                               k.shape[3] == (cells != nullptr ? 1 : q.shape[3]);
  const bool has_known_mask =
      mask == nullptr ? cells == nullptr
                      : mask->type == kF16 && mask->shape[2] == 1 && mask->shape[3] == q.shape[3] &&
                            mask->shape[1] >= q.shape[1] &&
                            mask->shape[0] == (cells != nullptr ? cells->shape[0] : k.shape[1]);
  return has_known_cache && has_known_mask && has_float_rows(q) && has_float_rows(node) &&
         param(node.params, kAlibi) == 0 && param(node.params, kSoftcap) >= 0;
}

void attend(const Tensor& node, const OpParams& params, const Mask* mask, Runner& runner) {
  if (mask != nullptr) {
    for (const Segment& segment : mask->segments()) attend_segment(node, params, segment, runner);
    return;
  }
  for (int64_t stream = 0; stream < node.shape[3]; ++stream)
    attend_segment(node, params, {stream, 0, node.shape[2], 0, node.inputs[kK]->shape[1]}, runner);
}

}  // namespace tilery::ggml
