#include "ops/sparse_conv3d/plan.hpp"
#include "plan/memory_use.hpp"
#include "plan/split.hpp"
#include "target/catalogue.hpp"

namespace tilery::ops::sparse_conv3d {

// Channels are taken in slices, so any number of them fits.
void lay_out_ascend_buffers(ConvPlan& plan) {
  plan.add_kernel(kAscendKernel);
  const int64_t element = size_of(plan.sizes.dtype);
  for (int64_t side = 128; side >= kCubeSide; side /= 2) {
    const int64_t in = round_up(clamp(plan.sizes.in_channels, 1, side), kCubeSide);
    const int64_t out = round_up(clamp(plan.sizes.out_channels, 1, side), kCubeSide);
    plan.tiling.block = {side};
    plan.tiling.buffers = {{"l1", "gathered rows", side * in * element, 2},
                           {"l1", "weights", in * out * element, 2},
                           {"l0a", "gathered rows", side * in * element, 2},
                           {"l0b", "weights", in * out * element, 2},
                           {"l0c", "sums", side * out * 4, 1}};
    if (fits(plan.tiling.buffers, plan.tiling.target)) return;
  }
}

std::vector<Buffer> ascend_pairs_buffers(int64_t voxels, int64_t taps) {
  return {{"ub", "indices", saturating_product(voxels, 16), 1},
          {"ub", "indices_out", saturating_product(voxels, taps, 4), 1},
          {"ub", "indices_pair", saturating_product(voxels, taps, 16), 1}};
}

// A convolution too large for one voxel's slots is taken some taps at a time.
void lay_out_ascend_buffers(PairsPlan& plan) {
  Tiling& tiling = plan.tiling;
  plan.add_kernel(kAscendPairsKernel);
  const int64_t slots = largest_where(volume_of(plan.problem.kernel_size), [&](int64_t n) {
    return fits(ascend_pairs_buffers(1, n), tiling.target);
  });
  const int64_t voxels =
      largest_where(ceil_div(plan.problem.num_voxels, tiling.cores),
                    [&](int64_t n) { return fits(ascend_pairs_buffers(n, slots), tiling.target); });
  tiling.block = {voxels, slots};
  tiling.buffers = ascend_pairs_buffers(voxels, slots);
}

}  // namespace tilery::ops::sparse_conv3d
