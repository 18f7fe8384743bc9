// Builds maps by sorting and merging. Nothing is hashed, so the result has one order only, and
// nothing is the size of the grid.
#include "ops/sparse_conv3d/map.hpp"

#include <numeric>

namespace tilery {
namespace {

using namespace ops::sparse_conv3d;

// The planner balances by these counts.
void count_pairs(MapData& map) {
  map.pairs_before.assign(ceil_div(map.outputs, MapData::kGranule) + 1, 0);
  for (const TapPairs& tap : map.taps) {
    for (int64_t i = 0; i < tap.count;) {
      const int64_t granule = tap.outputs[i] / MapData::kGranule;
      const int64_t end = (granule + 1) * MapData::kGranule;
      const int64_t found = std::count_if(
          tap.outputs + i, tap.outputs + lesser(i + MapData::kGranule, tap.count),
          [limit = static_cast<int32_t>(end - 1)](int32_t output) { return output <= limit; });
      map.pairs_before[granule + 1] += found;
      i += found;
    }
  }
  std::partial_sum(map.pairs_before.begin(), map.pairs_before.end(), map.pairs_before.begin());
}

}  // namespace

Storage<int64_t> ops::sparse_conv3d::sort_inputs(const TensorView& indices, const KeyFormat& format,
                                                 MapData& map) {
  const int64_t count = map.inputs;
  Storage<Entry> entries(count);
  for (int32_t row = 0; row < count; ++row)
    entries[row] = {format.key_of(voxel_at(indices, row)), row, 0};
  sort_by_key(entries, count, format.bits());

  Storage<int64_t> keys(count + kKeyPadding);
  map.input_rows = Storage<int32_t>(count);
  for (int64_t i = 0; i < count; ++i) {
    if (i > 0 && entries[i].key == entries[i - 1].key) {
      kMapChecks.fail("indices[", entries[i - 1].index, "] and indices[", entries[i].index,
                      "] are both ", voxel_at(indices, entries[i].index),
                      ", but a voxel may be given only once");
    }
    keys[i] = entries[i].key;
    map.input_rows[i] = entries[i].index;
  }
  std::fill_n(keys.data() + count, kKeyPadding, kEndKey);
  return keys;
}

SparseMap sparse_map(const TensorView& indices, const SparseGeometry& geometry,
                     Executor* executor) {
  auto map = std::make_shared<MapData>();
  map->out_shape = out_shape_of(geometry);
  const Size3& grid = geometry.spatial_shape;
  const Bounds bounds =
      check_voxels(kMapChecks, indices, {kInt32Max + 1, grid[0], grid[1], grid[2]});
  map->inputs = indices.shape[0];
  map->kernel = geometry.kernel_size;
  map->submanifold = geometry.submanifold;
  map->taps.resize(volume_of(geometry.kernel_size));
  if (geometry.submanifold) {
    build_submanifold(indices, geometry, bounds, executor, *map);
  } else {
    build_strided(indices, geometry, bounds, *map);
  }
  count_pairs(*map);
  return SparseMap(std::move(map));
}

SparseMap::SparseMap(std::shared_ptr<const MapData> data) : data_(std::move(data)) {
  require(data_ != nullptr, "SparseMap: make one with sparse_map");
}

TensorView SparseMap::out_indices() const {
  return {data_->out_indices.data(), DType::int32, {data_->outputs, 4}};
}
Size3 SparseMap::out_shape() const { return data_->out_shape; }
int64_t SparseMap::num_pairs() const { return data_->pairs_before.back(); }

}  // namespace tilery
