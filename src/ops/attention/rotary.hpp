// Rotary position embedding, which flash-attn's cache call applies to new queries and keys.
#pragma once

#include "base/checks.hpp"

namespace tilery::ops::attention {

struct RotaryArgs {
  TensorView x;           // [B, S, heads, size]
  MutableTensorView out;  // The same, and dense.
  TensorView cos;         // [positions, pairs], of x's dtype. Elements past the pairs are copied.
  TensorView sin;
  TensorView positions;  // int32 or int64 [B]: of each request's first token.
  bool advance = true;   // Otherwise all its tokens are at that position.
  bool interleaved = true;
};

void rotate(const Checks& checks, const RotaryArgs& args, void* stream);

}  // namespace tilery::ops::attention
