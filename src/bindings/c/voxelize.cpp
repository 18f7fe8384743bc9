#include "bindings/c/call.hpp"
#include "tilery/sparse_conv3d.hpp"

using namespace tilery;
using namespace tilery::c;

static_assert(TILERY_VOXEL_FIRST == static_cast<int>(VoxelReduce::first) &&
              TILERY_VOXEL_NONE == static_cast<int>(VoxelReduce::none));

struct TileryVoxels {
  Voxels value;
};

TileryStatus tilery_voxelize(const TileryVoxelizeArgs* args, TileryVoxels** voxels) {
  return create("voxelize", voxels, [&](const Call& call) {
    const TileryVoxelizeArgs given = call.read("args", args);
    call.in_range("reduce", given.reduce, TILERY_VOXEL_MEAN, TILERY_VOXEL_NONE);
    const auto limit = [](int64_t most) { return most != 0 ? std::optional(most) : std::nullopt; };
    return voxelize({call.tensor("points", given.points), std::to_array(given.voxel_size),
                     std::to_array(given.lowest), std::to_array(given.highest),
                     static_cast<VoxelReduce>(given.reduce), limit(given.max_points),
                     limit(given.max_voxels)});
  });
}

TileryStatus tilery_describe_voxels(const TileryVoxels* voxels, TileryVoxelsInfo* info) {
  return guarded("describe_voxels", [&](const Call& call) {
    const Voxels& own = call.at("voxels", voxels).value;
    const auto [depth, height, width] = own.spatial_shape;
    call.write(info, {.struct_size = 0,
                      .num_voxels = std::ssize(own.counts),
                      .features = own.features.data(),
                      .indices = own.indices.data(),
                      .counts = own.counts.data(),
                      .point_voxels = own.point_voxels.data(),
                      .spatial_shape = {depth, height, width},
                      .dropped = own.dropped});
  });
}

void tilery_free_voxels(TileryVoxels* voxels) { delete voxels; }
