// Whether views reach the same memory.
#pragma once

#include "tilery/tensor.hpp"

namespace tilery {

// True if each axis steps over everything that the axes with smaller strides can reach.
bool elements_are_distinct(const TensorView& tensor);

// Views that are interleaved, as K and V in one pool, share none. Strides too tangled to tell apart
// quickly count as sharing.
bool share_memory(const TensorView& a, const TensorView& b);

}  // namespace tilery
