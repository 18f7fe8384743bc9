// What the sparse calls are asked to compute, and their validation.
#pragma once

#include "base/checks.hpp"
#include "base/math.hpp"
#include "ops/sparse_conv3d/cpu/kernels.hpp"
#include "tilery/sparse_conv3d.hpp"

namespace tilery::ops::sparse_conv3d {

inline constexpr Checks kChecks("sparse_conv3d", Devices::cpu_or_gpu);
inline constexpr Checks kMapChecks("sparse_map", Devices::cpu_or_gpu);
inline constexpr Checks kPairsChecks("sparse_conv3d_pairs");

inline constexpr int64_t kMaxTaps = 1 << 20;
inline constexpr int64_t kMaxChannels = 1 << 20;

using Voxel = std::array<int64_t, 4>;  // (batch, d, h, w)

inline int64_t volume_of(const Size3& size) {
  return saturating_product(size[0], size[1], size[2]);
}

// Tap numbers run over (d, h, w) with w fastest.
inline Size3 tap_position(int64_t tap, const Size3& kernel) {
  return {tap / kernel[2] / kernel[1], tap / kernel[2] % kernel[1], tap % kernel[2]};
}

// A row of three columns has no d.
inline Voxel voxel_at(const TensorView& indices, int64_t row) {
  const int32_t* first = static_cast<const int32_t*>(indices.data) + row * indices.strides[0];
  const int64_t stride = indices.strides[1];
  if (indices.shape[1] == 3) return {first[0], 0, first[stride], first[2 * stride]};
  return {first[0], first[stride], first[2 * stride], first[3 * stride]};
}

// The least and greatest value of each coordinate. All 0 if there are no voxels.
struct Bounds {
  Voxel lowest{};
  Voxel highest{};
};

void check_indices(const Checks& checks, const TensorView& indices, int64_t columns = 4);

// Checks that every coordinate is at least 0 and below its `limit`. `copy` may be null, or [N][4].
Bounds check_voxels(const Checks& checks, const TensorView& indices, const Voxel& limit,
                    int32_t* copy = nullptr);

void check_features(const Checks& checks, const TensorView& features, const SparseMap& map);
void check_grad_out(const Checks& checks, const TensorView& grad_out, const SparseMap& map);

// Checks a weight's dtype and shape. That for a 2-D map may leave kD out.
void check_weight(const Checks& checks, std::string_view name, const TensorView& weight,
                  const SparseConv3dProblem& problem);
Dims weight_shape(const SparseConv3dProblem& problem, bool with_depth);

// The weight as [Cout, kD, kH, kW, Cin], where that of a 2-D convolution has no kD.
TensorView weight_of(const SparseConv3dArgs& args);

// Validates the geometry, and returns the output's shape.
Size3 out_shape_of(const SparseGeometry& geometry);

// See ops/run.hpp.
struct CheckedConv {
  const SparseConv3dArgs& args;
  SparseConv3dProblem problem;

  int device() const { return args.features.device; }
  Plan plan(const Target& target) const;
  void run(const Plan& plan, const Context& context) const;
};

CheckedConv resolve(const SparseConv3dArgs& args);

struct CheckedPairs {
  const SparseConv3dPairsArgs& args;
  SparseConv3dPairsProblem problem;

  static int device() { return kOnHost; }
  Plan plan(const Target& target) const;
  void run(const Plan& plan, const Context& context) const;
};

CheckedPairs resolve(const SparseConv3dPairsArgs& args);

void validate(const Checks& checks, const SparseConv3dProblem& problem);
void check_output(const SparseConv3dArgs& args);
Space conv_space(int64_t outputs);

void validate(const SparseConv3dPairsProblem& problem);
void check_pairs_call(const CheckedPairs& call);
Space space_of(const SparseConv3dPairsProblem& problem);

}  // namespace tilery::ops::sparse_conv3d
