// Neighbour maps and convolution on voxels. See docs/sparse_conv3d.md.
#pragma once

#include <array>
#include <memory>
#include <optional>
#include <vector>

#include "tilery/context.hpp"
#include "tilery/plan.hpp"
#include "tilery/tensor.hpp"

namespace tilery {

using Size3 = std::array<int64_t, 3>;  // (D, H, W)

struct SparseGeometry {
  Size3 spatial_shape{};
  Size3 kernel_size{};
  Size3 stride{1, 1, 1};
  Size3 padding{0, 0, 0};
  Size3 dilation{1, 1, 1};
  bool submanifold = false;  // Outputs are the inputs. The kernel is centred; padding is ignored.
  bool transposed = false;   // Input i feeds output i * stride - padding + tap * dilation.
  Size3 output_padding{0, 0, 0};  // Added to a transposed map's shape.
  bool allow_duplicates = false;  // Rows may share a voxel, and are then paired as spconv's are.
};

namespace detail {
struct MapData;
}

// Which input voxel feeds which output through which tap. Immutable and cheap to copy.
class TILERY_API SparseMap {
 public:
  explicit SparseMap(std::shared_ptr<const detail::MapData> data);

  // int32 [outputs, 4]: in the input's order if submanifold, else ascending. Owned by the map.
  TensorView out_indices() const;
  Size3 out_shape() const;
  int64_t num_pairs() const;  // Live (input, tap) pairs, the centre's too.

  // The same pairs through the same taps, from this map's outputs back to its inputs, in their
  // order.
  SparseMap inverse(const Context& context = {}) const;

  int device() const;  // That of the indices which it was made from.

  const detail::MapData& data() const { return *data_; }  // For tilery's own use.

 private:
  std::shared_ptr<const detail::MapData> data_;
};

// indices: int32 [N, 4], rows of (batch, d, h, w), in any order, and none twice by default.
// For a 2-D grid, [N, 3] with no d, and a depth of 1 in the geometry.
// On a GPU it waits for the stream once.
TILERY_API SparseMap sparse_map(const TensorView& indices, const SparseGeometry& geometry,
                                const Context& context = {});

struct SparseConv3dProblem {
  SparseMap map;
  int64_t in_channels = 0;
  int64_t out_channels = 0;
  DType dtype = DType::float32;
};

// All tensors share one dtype: float32, float16 or bfloat16.
struct SparseConv3dArgs {
  TensorView features;  // [N, Cin]
  TensorView weight;    // [Cout, kD, kH, kW, Cin], with Cin or Cout dense. In 2-D, kD may go.
  SparseMap map;
  MutableTensorView out;             // [outputs, Cout]
  std::optional<TensorView> bias{};  // [Cout]
  bool relu = false;
};

TILERY_API SparseConv3dProblem problem_of(const SparseConv3dArgs& args);
TILERY_API Plan plan_sparse_conv3d(const SparseConv3dProblem& problem,
                                   const Target& target = host_target());
TILERY_API void run(const Plan& plan, const SparseConv3dArgs& args, const Context& context);
TILERY_API void sparse_conv3d(const SparseConv3dArgs& args);

// The gradients of the weight and the bias. That of the features is itself a convolution: of
// grad_out, on map.inverse(), with a view of the weight whose first and last axes are swapped.
struct SparseConv3dWeightGradArgs {
  TensorView features;  // [N, Cin]
  TensorView grad_out;  // [outputs, Cout]
  SparseMap map;
  MutableTensorView grad_weight;                 // In the weight's shape, and dense.
  std::optional<MutableTensorView> grad_bias{};  // [Cout]
};

TILERY_API SparseConv3dProblem problem_of(const SparseConv3dWeightGradArgs& args);
TILERY_API Plan plan_sparse_conv3d_weight_grad(const SparseConv3dProblem& problem,
                                               const Target& target = host_target());
TILERY_API void run(const Plan& plan, const SparseConv3dWeightGradArgs& args,
                    const Context& context);
TILERY_API void sparse_conv3d_weight_grad(const SparseConv3dWeightGradArgs& args);

// Each output's largest input, or the mean of its inputs, channel by channel.
// features: [N, C]. out: [outputs, C].
TILERY_API void sparse_max_pool(const TensorView& features, const SparseMap& map,
                                const MutableTensorView& out, const Context& context = {});
TILERY_API void sparse_avg_pool(const TensorView& features, const SparseMap& map,
                                const MutableTensorView& out, const Context& context = {});

// grad_out: [outputs, C]. grad_features: [N, C]. Of equal maxima, the first tap's gets it all.
TILERY_API void sparse_max_pool_grad(const TensorView& features, const TensorView& grad_out,
                                     const SparseMap& map, const MutableTensorView& grad_features,
                                     const Context& context = {});
TILERY_API void sparse_avg_pool_grad(const TensorView& grad_out, const SparseMap& map,
                                     const MutableTensorView& grad_features,
                                     const Context& context = {});

// How a voxel's points become its features. `none` lists them, followed by zeros.
enum class VoxelReduce : uint8_t { mean, sum, first, none };

struct VoxelizeArgs {
  TensorView points;                   // float32 or float64 [N, C], with x, y and z first.
  std::array<double, 3> voxel_size{};  // These three are (x, y, z).
  std::array<double, 3> lowest{};
  std::array<double, 3> highest{};
  VoxelReduce reduce = VoxelReduce::mean;
  std::optional<int64_t> max_points{};  // Only so many of a voxel's first points count.
  std::optional<int64_t> max_voxels{};  // The points of any later voxel are dropped.
};

// In the order in which the points first meet them.
struct Voxels {
  std::vector<float> features;        // [V, C], or [V, max_points, C].
  std::vector<int32_t> indices;       // [V, 4]: (0, z, y, x).
  std::vector<int32_t> counts;        // [V]: the points that count.
  std::vector<int32_t> point_voxels;  // [N]; -1 for a dropped point.
  Size3 spatial_shape{};              // (z, y, x)
  int64_t dropped = 0;                // Outside the grid, not finite, or past max_voxels.
};

TILERY_API Voxels voxelize(const VoxelizeArgs& args);

// The index stage alone, in the form that Ascend's SparseConv3d gives it: a slot for every voxel
// and tap, whether live or not.
struct SparseConv3dPairsProblem {
  int64_t num_voxels = 0;
  Size3 kernel_size{};
};

struct SparseConv3dPairsArgs {
  TensorView indices;  // int32 [N, 4]
  Size3 kernel_size{};
  int64_t batch_size = 0;
  Size3 out_spatial_shape{};
  Size3 stride{1, 1, 1};
  Size3 padding{0, 0, 0};
  MutableTensorView indices_out;   // int32 [N * taps]: the output's flat index, or -1.
  MutableTensorView indices_pair;  // int32 [N * taps, 4]: its coordinates, or four -1.
};

TILERY_API SparseConv3dPairsProblem problem_of(const SparseConv3dPairsArgs& args);
TILERY_API Plan plan_sparse_conv3d_pairs(const SparseConv3dPairsProblem& problem,
                                         const Target& target = host_target());
TILERY_API void run(const Plan& plan, const SparseConv3dPairsArgs& args, const Context& context);
TILERY_API void sparse_conv3d_pairs(const SparseConv3dPairsArgs& args);

}  // namespace tilery
