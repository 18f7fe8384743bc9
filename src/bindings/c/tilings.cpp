// Tilings, part by part.
#include "base/math.hpp"
#include "bindings/c/call.hpp"

using namespace tilery;
using namespace tilery::c;

namespace {

template <class Info>
Box box_in(const Info& info) {
  return {std::to_array(info.begin), std::to_array(info.end)};
}

template <class Info>
Info with_box(const Box& box, const Tiling& tiling) {
  Info info{};
  std::copy_n(box.begin.begin(), tiling.space.axes.size(), info.begin);
  std::copy_n(box.end.begin(), tiling.space.axes.size(), info.end);
  return info;
}

void write_tile(const Call& call, const Tiling& tiling, int64_t index, TileryTileInfo* info) {
  const Tile& tile = call.item(tiling.tiles, index);
  auto own = with_box<TileryTileInfo>(tile.box, tiling);
  own.core = tile.core;
  own.cost = tile.cost;
  call.write(info, own);
}

}  // namespace

TileryStatus tilery_describe_tile(const TileryPlan* plan, int64_t index, TileryTileInfo* info) {
  return guarded("describe_tile", [&](const Call& call) {
    write_tile(call, call.at("plan", plan).value.tiling(), index, info);
  });
}

TileryStatus tilery_new_tiling(const TileryTilingInfo* info, const TileryTarget* target,
                               TileryTiling** tiling) {
  return create("tiling", tiling, [&](const Call& call) {
    const TileryTilingInfo given = call.read("info", info);
    call.in_range("num_axes", given.num_axes, 1, kMaxAxes);
    Tiling own{.target = target_or_host(target),
               .cores = given.cores,
               .space = {},
               .merged = given.merged != 0,
               .merge_bytes = given.merge_bytes,
               .block = std::to_array(given.block),
               .workspace_bytes = given.workspace_bytes};
    if (given.op != nullptr) own.op = given.op;
    for (int64_t i = 0; i < given.num_axes; ++i) {
      own.space.axes.push_back({std::string(call.text("an axis's name", given.axes[i])),
                                given.align[i] != 0 ? given.align[i] : 1, given.reduced[i] != 0});
    }
    return own;
  });
}

TileryStatus tilery_tiling_of_plan(const TileryPlan* plan, TileryTiling** tiling) {
  return create("tiling", tiling,
                [&](const Call& call) { return call.at("plan", plan).value.tiling(); });
}

TileryStatus tilery_add_region(TileryTiling* tiling, const TileryRegionInfo* info) {
  return guarded("tiling", [&](const Call& call) {
    Space& space = call.at("tiling", tiling).value.space;
    const TileryRegionInfo given = call.read("info", info);
    Region region{box_in(given)};
    if (given.banded != 0) {
      call.in_range("row_axis", given.row_axis, 0, std::ssize(space.axes) - 1);
      call.in_range("column_axis", given.column_axis, 0, std::ssize(space.axes) - 1);
      region.band = {static_cast<int>(given.row_axis), static_cast<int>(given.column_axis),
                     given.low, given.high};
    }
    space.regions.push_back(region);
  });
}

TileryStatus tilery_add_buffer(TileryTiling* tiling, const TileryBufferInfo* info) {
  return guarded("tiling", [&](const Call& call) {
    const TileryBufferInfo given = call.read("info", info);
    const Buffer buffer{std::string(call.text("memory", given.memory)),
                        std::string(call.text("name", given.name)), given.bytes,
                        given.copies != 0 ? given.copies : 1};
    call.at("tiling", tiling).value.buffers.push_back(buffer);
  });
}

TileryStatus tilery_add_tile(TileryTiling* tiling, const TileryTileInfo* info) {
  return guarded("tiling", [&](const Call& call) {
    const TileryTileInfo given = call.read("info", info);
    call.at("tiling", tiling).value.tiles.push_back({given.core, box_in(given), given.cost});
  });
}

TileryStatus tilery_add_kernel(TileryTiling* tiling, const char* name) {
  return guarded("tiling", [&](const Call& call) {
    Tiling& own = call.at("tiling", tiling).value;
    const std::string_view text = call.text("name", name);
    (own.kernel.empty() ? own.kernel : own.other_kernels.emplace_back()) = text;
  });
}

TileryStatus tilery_describe_tiling(const TileryTiling* tiling, TileryTilingInfo* info) {
  return guarded("tiling", [&](const Call& call) {
    const Tiling& own = call.at("tiling", tiling).value;
    TileryTilingInfo found{};
    found.cores = own.cores;
    for (const Axis& axis : own.space.axes) {
      found.axes[found.num_axes] = axis.name.c_str();
      found.align[found.num_axes] = axis.align;
      found.reduced[found.num_axes++] = axis.reduced ? 1 : 0;
    }
    found.merged = own.merged ? 1 : 0;
    found.merge_bytes = own.merge_bytes;
    std::ranges::copy(own.block, found.block);
    found.workspace_bytes = own.workspace_bytes;
    found.op = own.op.c_str();
    found.num_regions = std::ssize(own.space.regions);
    found.num_buffers = std::ssize(own.buffers);
    found.num_tiles = std::ssize(own.tiles);
    call.write(info, found);
  });
}

TileryStatus tilery_tiling_region(const TileryTiling* tiling, int64_t index,
                                  TileryRegionInfo* info) {
  return guarded("tiling", [&](const Call& call) {
    const Tiling& own = call.at("tiling", tiling).value;
    const Region& region = call.item(own.space.regions, index);
    auto found = with_box<TileryRegionInfo>(region.box, own);
    if (region.band) {
      found.banded = 1;
      found.row_axis = region.band->row_axis;
      found.column_axis = region.band->column_axis;
      found.low = region.band->low;
      found.high = region.band->high;
    }
    call.write(info, found);
  });
}

TileryStatus tilery_tiling_buffer(const TileryTiling* tiling, int64_t index,
                                  TileryBufferInfo* info) {
  return guarded("tiling", [&](const Call& call) {
    const Buffer& buffer = call.item(call.at("tiling", tiling).value.buffers, index);
    call.write(info, {0, buffer.memory.c_str(), buffer.name.c_str(), buffer.bytes, buffer.copies});
  });
}

TileryStatus tilery_tiling_tile(const TileryTiling* tiling, int64_t index, TileryTileInfo* info) {
  return guarded("tiling", [&](const Call& call) {
    write_tile(call, call.at("tiling", tiling).value, index, info);
  });
}

TileryStatus tilery_tiling_target(const TileryTiling* tiling, TileryTarget** target) {
  return create("tiling", target,
                [&](const Call& call) { return call.at("tiling", tiling).value.target; });
}

const char* tilery_tiling_kernel(const TileryTiling* tiling, int64_t index) {
  if (tiling == nullptr || tiling->value.kernel.empty()) return nullptr;
  const std::vector<std::string>& others = tiling->value.other_kernels;
  if (index == 0) return tiling->value.kernel.c_str();
  return index > 0 && index <= std::ssize(others) ? others[index - 1].c_str() : nullptr;
}

TileryStatus tilery_check_tiling(const TileryTiling* tiling, TileryFindings** findings) {
  return create("check", findings,
                [&](const Call& call) { return check(call.at("tiling", tiling).value); });
}

TileryStatus tilery_core_loads(const TileryTiling* tiling, double* loads, int64_t count) {
  return guarded("core_loads", [&](const Call& call) {
    const Tiling& own = call.at("tiling", tiling).value;
    call.require(count == own.cores, "count is ", count, ", but there are ", own.cores, " cores");
    call.list("loads", loads, count);
    const std::vector<double> found = core_loads(own);
    std::copy_n(found.begin(), lesser(std::ssize(found), count), loads);
  });
}

void tilery_free_tiling(TileryTiling* tiling) { delete tiling; }
