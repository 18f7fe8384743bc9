#include "ops/sparse_conv3d/plan.hpp"

namespace tilery::ops::sparse_conv3d {

// Half of L2 is for a block's rows and the inputs around it; the weights pass through the rest.
int64_t outputs_in_cache(const ConvSizes& sizes, const Target& target) {
  const int64_t row_bytes = 4 * (padded(sizes.in_channels) + padded(sizes.out_channels));
  const int64_t rows = target.bytes_of("l2") / 2 / greater(row_bytes, 1);
  return lesser(clamp(rows, 64, 2048), greater(sizes.outputs, 1));
}

void lay_out_cpu_scratch(ConvPlan& plan) {
  plan.cpu_kernel = &choose_cpu_kernel(plan.sizes.dtype, plan.tiling.target);
  plan.add_kernel(*plan.cpu_kernel);
  const int64_t taps = volume_of(plan.sizes.kernel);
  const int64_t in_bytes = 4 * padded(plan.sizes.in_channels);
  const int64_t out_bytes = 4 * padded(plan.sizes.out_channels);
  ScratchLayout& layout = plan.scratch;
  layout.output_block = outputs_in_cache(plan.sizes, plan.tiling.target);
  layout.sums = plan.add_scratch("sums", (layout.output_block + 1) * out_bytes);
  layout.gathered = plan.add_scratch("gathered rows", kMaxTileRows * kMaxSliceWords * 4);
  layout.links =
      plan.add_scratch("pair addresses", (layout.output_block + kSpareLinks) * kLinkBytes);
  layout.cursors = plan.add_scratch("tap cursors", 8 * taps);
  plan.packed_weights = plan.add_common(saturating_product(taps, in_bytes, out_bytes / 4));
  plan.tiling.block = {layout.output_block};
}

void lay_out_cpu_scratch(PairsPlan& plan) {
  plan.cpu_kernel = &choose_map_kernel(plan.tiling.target.features);
  plan.add_kernel(*plan.cpu_kernel);
  plan.tap_tables = plan.add_common(6 * padded(volume_of(plan.problem.kernel_size)) * 4);
}

}  // namespace tilery::ops::sparse_conv3d
