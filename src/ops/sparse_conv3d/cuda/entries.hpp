// The ways into the sparse operator's CUDA code. Each takes a call whose shapes have been checked.
#pragma once

#include "gpu/execution.hpp"
#include "ops/sparse_conv3d/problem.hpp"

namespace tilery::ops::sparse_conv3d::cuda {

// A map's inputs, or its outputs. As on the CPU, a voxel's position is its place in sorted order.
struct Voxels {
  gpu::Array<int32_t> indices;  // [count][4], by row.
  gpu::Array<uint64_t> keys;    // By position: the cell's number in the whole batch of grids.
  gpu::Array<int32_t> rows;     // By position.
};

struct Map {
  int device = 0;
  Voxels in;
  Voxels out;
  SparseGeometry geometry;         // With a submanifold kernel's true padding.
  gpu::Array<int32_t> neighbours;  // [tap][output position]: the input's row, or -1.
};

// Fills in all of the map but its kernel and `flat`. Waits for the stream once.
TILERY_GPU_ENTRY void build_map(const gpu::OpenQueue& queue, const TensorView& indices,
                                const SparseGeometry& geometry, detail::MapData& map);

// For a map whose inputs and outputs have just been swapped.
TILERY_GPU_ENTRY void invert_map(const gpu::OpenQueue& queue, detail::MapData& map);

inline constexpr int kBlockOutputs = 128;
inline constexpr int kStageBytes = 128;  // Of each gathered row, and each filter.
inline constexpr int kStages = 2;
// The 16 spare bytes put the 8 rows of an ldmatrix in different banks.
inline constexpr int kSharedRowBytes = kStageBytes + 16;

struct Layout {
  int filters = 0;       // To a thread block: 16, 32 or 64.
  int64_t blocks = 0;    // Of outputs.
  int64_t channels = 0;  // The inputs', padded to whole chunks.
  int64_t features = 0;  // In the workspace: padded copies, for tensors that need them.
  int64_t weights = 0;
};

TILERY_GPU_ENTRY void convolve(const gpu::Execution& execution, const Layout& layout,
                               const SparseConv3dArgs& args);

TILERY_GPU_ENTRY void pool(const gpu::OpenQueue& queue, const TensorView& features,
                           const detail::MapData& map, const MutableTensorView& out);

}  // namespace tilery::ops::sparse_conv3d::cuda
