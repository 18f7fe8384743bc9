// A buffer type for ggml whose matrices are packed for tilery as they are written.
//
// A tensor's own addresses are reserved, but take no memory. If the host wants its bytes after all,
// for an operator that we do not have, they are made again from the packed ones.
#pragma once

#include "ggml/abi.hpp"
#include "tilery/lut_matmul.hpp"

namespace tilery::ggml {

BufferType* weights_buffer_type();

bool is_in_weights_buffer(const Tensor& tensor);

// By its type and shape.
bool can_pack(const Tensor& weight);

// Null unless the tensor is a whole matrix, or stack of them, that was packed.
const LutWeights* packed_weights(const Tensor& tensor);

// Lets ggml's own kernels read a tensor, or a view of one, in whichever buffer it is.
void restore_bytes(const Tensor& tensor);

}  // namespace tilery::ggml
