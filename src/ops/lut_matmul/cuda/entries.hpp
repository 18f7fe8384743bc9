// The ways into the matmul's CUDA code. Each takes a call whose shapes have been checked.
#pragma once

#include "gpu/execution.hpp"
#include "ops/lut_matmul/cuda/format.hpp"
#include "ops/lut_matmul/weights.hpp"

namespace tilery::ops::lut_matmul::cuda {

inline Format format_of(const Codes& codes) {
  return {{.n = codes.n, .k = codes.k, .bits = codes.bits, .group = {codes.group_n, codes.group_k}},
          codes.scales != nullptr ? codes.scale_bytes() : 0};
}

// Of [panel][slab] records.
inline int64_t all_record_bytes(const Codes& codes) {
  const Format format = format_of(codes);
  return saturating_product(ceil_div(codes.n, kPanel), format.slabs, format.record_bytes());
}

// Returns when the records are written.
TILERY_GPU_ENTRY void write_records(const gpu::Queue& queue, const detail::PackedCodes& packed,
                                    std::byte* records);

TILERY_GPU_ENTRY void multiply(const gpu::Execution& execution, const Layout& layout,
                               const LutMatmulArgs& args);
TILERY_GPU_ENTRY void multiply(const gpu::Execution& execution, const Layout& layout,
                               const LutLinearArgs& args);

}  // namespace tilery::ops::lut_matmul::cuda
