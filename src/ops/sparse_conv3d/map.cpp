// Builds maps by sorting and merging. Nothing is hashed, so the result has one order only, and
// nothing is the size of the grid.
#include "ops/sparse_conv3d/map.hpp"

#include <numeric>

#include "ops/sparse_conv3d/cuda/entries.hpp"
#include "ops/sparse_conv3d/pair_table.hpp"

namespace tilery {
namespace {

using namespace ops::sparse_conv3d;

void require_flat(const SparseGeometry& geometry) {
  kMapChecks.require(
      geometry.spatial_shape[0] == 1 && geometry.kernel_size[0] == 1 &&
          (geometry.submanifold || out_shape_of(geometry)[0] == 1),
      "indices has 3 columns, (batch, h, w), but the grid or the kernel has a depth");
}

}  // namespace

// The planner balances by these counts. A tap's outputs ascend, so its count before a granule is
// found from where its last pair in each one lies: by stores, none of which waits for another.
void ops::sparse_conv3d::count_pairs(MapData& map) {
  const int64_t granules = ceil_div(map.out->count, MapData::kGranule);
  std::vector<int64_t>& before = map.pairs_before;
  before.assign(granules + 1, 0);
  std::vector<int32_t> ends(granules);
  std::vector<int64_t> few(granules + 1);
  for (const TapPairs tap : map.taps) {
    allow_interrupt();
    const auto granule_of = [&](int64_t pair) {
      return static_cast<uint32_t>(tap.output(pair)) / MapData::kGranule;
    };
    if (tap.count < granules) {
      for (int64_t i = 0; i < tap.count; ++i) ++few[granule_of(i) + 1];
      continue;
    }
    std::ranges::fill(ends, 0);
    for (int32_t i = 0; i < tap.count; ++i) ends[granule_of(i)] = i + 1;
    for (int64_t granule = 0, end = 0; granule < granules; ++granule) {
      end = greater(end, ends[granule]);
      before[granule + 1] += end;
    }
  }
  std::partial_sum(few.begin(), few.end(), few.begin());
  std::ranges::transform(before, few, before.begin(), std::plus());
}

void ops::sparse_conv3d::sort_inputs(const KeyFormat& format, MapData& map, VoxelSet& in,
                                     int64_t* keys, std::byte* scratch) {
  const KeyFormat own = format;  // A copy, which no store below could change.
  const int32_t* voxel = in.indices.data();
  for (int64_t row = 0, count = in.count; row < count; ++row, voxel += 4) {
    keys[row] = own.key_of({voxel[0], voxel[1], voxel[2], voxel[3]});
  }
  in.rows = Storage<int32_t>(in.count);
  KeySort(in.count, format.bits())
      .run(keys, in.count, scratch,
           [to = keys, rows = in.rows.data()](int64_t key, int64_t row) mutable {
             *to++ = key;
             *rows++ = static_cast<int32_t>(row);
           });
  std::fill_n(keys + in.count, kKeyPadding, kEndKey);

  const int64_t twice = std::adjacent_find(keys, keys + in.count) - keys;
  map.repeats = twice < in.count;
  if (!map.repeats || map.geometry.allow_duplicates) return;
  const int32_t* at = in.indices.data() + 4 * int64_t{in.rows[twice]};
  kMapChecks.fail("indices[", in.rows[twice], "] and indices[", in.rows[twice + 1], "] are both ",
                  map.flat ? Dims{at[0], at[2], at[3]} : Dims{at[0], at[1], at[2], at[3]},
                  ", but a voxel may be given only once");
}

SparseMap sparse_map(const TensorView& indices, const SparseGeometry& geometry,
                     const Context& context) {
  out_shape_of(geometry);
  auto map = std::make_shared<MapData>();
  auto in = std::make_shared<VoxelSet>();
  map->flat = indices.rank() == 2 && indices.shape[1] == 3 && geometry.spatial_shape[0] == 1;
  check_indices(kMapChecks, indices, map->flat ? 3 : 4);
  if (map->flat) require_flat(geometry);
  map->kernel = geometry.kernel_size;
  map->geometry = geometry;
  if (indices.device != kOnHost) {
    cuda::build_map(gpu::OpenQueue(kMapChecks, indices.device, context.stream), indices, geometry,
                    *map);
    return SparseMap(std::move(map));
  }
  const Size3& grid = in->shape = geometry.spatial_shape;
  in->count = indices.shape[0];
  in->indices = Storage<int32_t>(4 * in->count);
  const Bounds bounds = check_voxels(
      kMapChecks, indices, {kInt32Max + 1, grid[0], grid[1], grid[2]}, in->indices.data());
  map->in = in;
  map->taps.resize(volume_of(geometry.kernel_size));
  if (geometry.submanifold) {
    map->out = in;
    build_submanifold(*in, geometry, bounds, context.executor, *map);
  } else {
    build_strided(*in, geometry, bounds, *map);
  }
  count_pairs(*map);
  return SparseMap(std::move(map));
}

SparseMap::SparseMap(std::shared_ptr<const MapData> data) : data_(std::move(data)) {
  require(data_ != nullptr, "SparseMap: make one with sparse_map");
}

SparseMap SparseMap::inverse(const Context& context) const {
  if (data_->tabled) return invert_tabled_map(*this, context);
  auto map = std::make_shared<MapData>(*data_);
  std::swap(map->in, map->out);
  map->inverted = !map->inverted;
  if (map->gpu) {
    cuda::invert_map(gpu::OpenQueue(kMapChecks, device(), context.stream), *map);
  } else {
    for (TapPairs& tap : map->taps) tap = tap.reversed();
    // Opposite taps of a submanifold map have only swapped their lists.
    if (!map->geometry.submanifold) count_pairs(*map);
  }
  return SparseMap(std::move(map));
}

TensorView SparseMap::out_indices() const {
  const int32_t* first = data_->gpu ? data_->gpu->out.indices.data() : data_->out->indices.data();
  return TensorView(first, DType::int32, {data_->out->count, 4}).on_gpu(device());
}
int SparseMap::device() const { return data_->gpu ? data_->gpu->device : kOnHost; }
Size3 SparseMap::out_shape() const { return data_->out->shape; }
int64_t SparseMap::num_pairs() const { return data_->pairs_before.back(); }

}  // namespace tilery
