// ggml's FLASH_ATTN_EXT, over a cache of 16-bit floats.
#pragma once

#include "ggml/mask.hpp"
#include "ggml/runner.hpp"

namespace tilery::ggml {

// Whether the node is that operator, in a form that we compute if its mask holds no bias.
bool is_known_attention(const Tensor& node);

// Null if it has none.
inline const Tensor* mask_of(const Tensor& attention) { return attention.inputs[3]; }

// `params` are the node's own, and `mask` has read its mask.
void attend(const Tensor& node, const OpParams& params, const Mask* mask, Runner& runner);

}  // namespace tilery::ggml
