// The ways into the sparse operator's CUDA code. Each takes a call whose shapes have been checked.
#pragma once

#include "gpu/execution.hpp"
#include "ops/sparse_conv3d/dense.hpp"
#include "ops/sparse_conv3d/pool.hpp"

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
  gpu::Array<int32_t> neighbours;  // [layer][tap][output position]: the input's row, or -1.
  int64_t layers = 1;              // The most inputs that an output has through one tap ...
  int64_t inverse_layers = 1;      // ... and the other way round.
};

inline int64_t neighbour_count(int64_t layers, int64_t taps, int64_t outputs) {
  constexpr int64_t kMaxLayers = 1024;  // Each costs as much as a whole map.
  kMapChecks.in_range("on a GPU, the number of rows at one voxel", layers, 1, kMaxLayers);
  return layers * taps * outputs;
}

// Fills in all of the map but its kernel and `flat`. Waits for the stream once, or twice for a
// submanifold map with duplicates.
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

inline constexpr int kGradThreads = 256;
inline constexpr int kGradSide = 64;  // A thread block's sums are so many filters by channels.

// The shared memory of a weight's gradient.
struct GradStage {
  static constexpr int kPairs = 16;

  float grads[kPairs][kGradSide];
  float features[kPairs][kGradSide];
  int32_t inputs[kGradThreads];  // The rows of the live pairs among kGradThreads outputs.
  int32_t outputs[kGradThreads];
  int live[kGradThreads / 32];  // In each warp.
};

struct WeightGradLayout {
  int64_t blocks = 0;  // Of taps, filters and outputs. Each is run once for each channel block.
  int64_t channel_blocks = 0;
  int64_t parts = 0;
  int64_t part_outputs = 0;
  int64_t sums = 0;  // In the workspace: float [part][filter][taps + 1][channel].
};

TILERY_GPU_ENTRY void weight_grad(const gpu::Execution& execution, const WeightGradLayout& layout,
                                  const SparseConv3dWeightGradArgs& args);

TILERY_GPU_ENTRY void pool(const gpu::OpenQueue& queue, Pooling pooling, const TensorView& features,
                           const detail::MapData& map, const MutableTensorView& out);
TILERY_GPU_ENTRY void pool_grad(const gpu::OpenQueue& queue, const PoolGradArgs& args,
                                const detail::MapData& inverse);

TILERY_GPU_ENTRY void write_dense(const gpu::Queue& queue, const DenseArgs& args,
                                  const CellLayout& layout);
TILERY_GPU_ENTRY void read_dense(const gpu::Queue& queue, const DenseArgs& args,
                                 const CellLayout& layout);

}  // namespace tilery::ops::sparse_conv3d::cuda
