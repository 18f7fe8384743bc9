// The ways into the matmul's CUDA code. Each takes a call whose shapes have been checked.
#pragma once

#include "gpu/execution.hpp"
#include "ops/lut_matmul/cuda/records.hpp"
#include "ops/lut_matmul/weights/packed.hpp"

namespace tilery::ops::lut_matmul::cuda {

inline RecordForm form_of(const Codes& codes) { return {codes, codes.n, codes.k}; }

// A GPU's copy of format 2 is the packed planes, each beginning a chunk.
struct PlaneOffsets {
  explicit PlaneOffsets(const Codes& codes) {
    codes.for_each_plane(codes.n, codes.k, [&](const Plane& plane) {
      of_plane[plane.index] = end;
      end += round_up(plane.packed_bytes, 16);
    });
  }

  std::array<int64_t, kPlaneCount> of_plane{};
  int64_t end = 0;
};

// Of a GPU's copy: [panel][slab] records, or for format 2 the planes.
inline int64_t all_record_bytes(const Codes& codes) {
  if (!codes.is_plain()) return PlaneOffsets(codes).end;
  const RecordForm form = form_of(codes);
  return saturating_product(ceil_div(codes.n, kPanel), form.slabs, form.record_bytes());
}

// Returns when the records are written.
TILERY_GPU_ENTRY void write_records(const gpu::Queue& queue, const detail::PackedCodes& packed,
                                    std::byte* records);

TILERY_GPU_ENTRY void multiply(const gpu::Execution& execution, const Layout& layout,
                               const LutMatmulArgs& args);
TILERY_GPU_ENTRY void multiply(const gpu::Execution& execution, const Layout& layout,
                               const LutLinearArgs& args);

}  // namespace tilery::ops::lut_matmul::cuda
