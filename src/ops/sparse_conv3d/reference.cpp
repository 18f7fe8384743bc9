#include "ops/sparse_conv3d/reference.hpp"

#include "base/allow_interrupt.hpp"
#include "base/elements.hpp"

namespace tilery::ops::sparse_conv3d {
namespace {

// The output that a voxel feeds through a tap, if any.
std::optional<Voxel> output_of(Voxel voxel, int64_t tap, const SparseGeometry& geometry,
                               const Size3& out_shape) {
  const Size3 position = tap_position(tap, geometry.kernel_size);
  for (int axis = 0; axis < 3; ++axis) {
    const int64_t padding = geometry.submanifold
                                ? geometry.kernel_size[axis] / 2 * geometry.dilation[axis]
                                : geometry.padding[axis];
    const int64_t reach = position[axis] * geometry.dilation[axis] - padding;
    const int64_t stride = geometry.stride[axis];
    const int64_t scaled =
        geometry.transposed ? voxel[axis + 1] * stride + reach : voxel[axis + 1] - reach;
    const int64_t divisor = geometry.transposed ? 1 : stride;
    voxel[axis + 1] = scaled / divisor;
    if (scaled < 0 || scaled % divisor != 0 || voxel[axis + 1] >= out_shape[axis]) {
      return std::nullopt;
    }
  }
  return voxel;
}

// From every row reading every row of each neighbour, to what spconv's submanifold layers do.
void thin_out_duplicates(ReferenceMap& map, int64_t centre) {
  std::map<Voxel, int64_t> first_rows;
  for (int64_t row = 0; row < std::ssize(map.outputs); ++row)
    first_rows.emplace(map.outputs[row], row);
  const auto is_first = [&](int64_t row) { return first_rows[map.outputs[row]] == row; };
  for (int64_t row = 0; row < std::ssize(map.outputs); ++row) {
    std::erase_if(map.pairs[row], [&](const ReferenceMap::Pair& pair) {
      if (pair.tap == centre) return pair.input_row != row;
      return !is_first(pair.tap < centre ? row : pair.input_row);
    });
  }
}

}  // namespace

ReferenceMap reference_map(const TensorView& indices, const SparseGeometry& geometry) {
  const Size3 out_shape = out_shape_of(geometry);
  std::map<Voxel, std::vector<ReferenceMap::Pair>> feeding;
  for (int64_t row = 0; geometry.submanifold && row < indices.shape[0]; ++row) {
    feeding[voxel_at(indices, row)] = {};
  }
  for (int64_t row = 0; row < indices.shape[0]; ++row) {
    allow_interrupt();
    for (int64_t tap = 0; tap < volume_of(geometry.kernel_size); ++tap) {
      const std::optional<Voxel> output =
          output_of(voxel_at(indices, row), tap, geometry, out_shape);
      if (!output || (geometry.submanifold && !feeding.contains(*output))) continue;
      feeding[*output].push_back({row, tap});
    }
  }
  ReferenceMap map;
  if (geometry.submanifold) {
    for (int64_t row = 0; row < indices.shape[0]; ++row)
      map.outputs.push_back(voxel_at(indices, row));
  } else {
    for (const auto& [output, pairs] : feeding) map.outputs.push_back(output);
  }
  for (const Voxel& output : map.outputs) map.pairs.push_back(feeding[output]);
  if (geometry.submanifold && feeding.size() < map.outputs.size())
    thin_out_duplicates(map, volume_of(geometry.kernel_size) / 2);
  return map;
}

void reference_row(const SparseConv3dArgs& args, int64_t row,
                   std::span<const ReferenceMap::Pair> pairs) {
  const TensorView weight = weight_of(args);
  const Dims& shape = weight.shape;
  for (int64_t out = 0; out < shape[0]; ++out) {
    allow_interrupt();
    double sum = args.bias ? element_at(*args.bias, out) : 0;
    for (const auto& [input_row, tap] : pairs) {
      const Size3 at = tap_position(tap, {shape[1], shape[2], shape[3]});
      for (int64_t in = 0; in < shape[4]; ++in) {
        sum += element_at(args.features, input_row, in) *
               element_at(weight, out, at[0], at[1], at[2], in);
      }
    }
    write_element(args.out, offset_of(args.out, row, out), args.relu && sum < 0 ? 0 : sum);
  }
}

void reference(const SparseConv3dArgs& args, const ReferenceMap& map, int64_t row_step) {
  kChecks.exactly("out", args.out, args.out.dtype,
                  {std::ssize(map.outputs), problem_of(args).out_channels});
  for (int64_t row = 0; row < std::ssize(map.pairs); row += row_step)
    reference_row(args, row, map.pairs[row]);
}

void reference_pairs(const SparseConv3dPairsArgs& args, Range voxels, Range taps) {
  const SparseGeometry geometry{
      .kernel_size = args.kernel_size, .stride = args.stride, .padding = args.padding};
  const Size3& shape = args.out_spatial_shape;
  for (int64_t row = voxels.begin; row < voxels.end; ++row) {
    allow_interrupt();
    for (int64_t tap = taps.begin; tap < taps.end; ++tap) {
      const std::optional<Voxel> live =
          output_of(voxel_at(args.indices, row), tap, geometry, shape);
      const Voxel at = live.value_or(Voxel{-1, -1, -1, -1});
      const int64_t slot = row * volume_of(args.kernel_size) + tap;
      const int64_t key =
          live ? ((at[0] * shape[0] + at[1]) * shape[1] + at[2]) * shape[2] + at[3] : -1;
      static_cast<int32_t*>(args.indices_out.data)[slot] = static_cast<int32_t>(key);
      std::copy(at.begin(), at.end(), static_cast<int32_t*>(args.indices_pair.data) + 4 * slot);
    }
  }
}

void reference(const SparseConv3dPairsArgs& args) {
  check_pairs_call(resolve(args));
  reference_pairs(args, {0, args.indices.shape[0]}, {0, volume_of(args.kernel_size)});
}

}  // namespace tilery::ops::sparse_conv3d
