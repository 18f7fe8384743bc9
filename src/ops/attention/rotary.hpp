// Rotary position embedding, for append_kv and flash-attn's cache call.
#pragma once

#include "base/checks.hpp"
#include "ops/attention/cpu/row_kernels.hpp"

namespace tilery::ops::attention {

// Both are [positions, pairs]. Elements past the pairs are not turned.
struct RotaryTables {
  TensorView cos;
  TensorView sin;
  bool interleaved = true;

  void check(const Checks& checks, const TensorView& rows) const;
  void check_positions(const Checks& checks, int64_t first, int64_t tokens) const;
  Angles at(int64_t position) const;
};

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
