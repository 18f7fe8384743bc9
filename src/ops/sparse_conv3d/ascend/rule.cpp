// The vendor's SparseConv3d, which is the index stage only: each core takes a run of voxels, in
// tiles of as many as UB holds.
#include "ascend/rule.hpp"
#include "base/elements.hpp"
#include "ops/sparse_conv3d/plan.hpp"
#include "plan/memory_use.hpp"
#include "plan/split.hpp"

namespace tilery::ops::sparse_conv3d::vendor {
namespace {

using namespace ascend;

constexpr int64_t kHeldBackBytes = 8192;
constexpr int64_t kMostCells = int64_t{1} << 31;  // And voxels.

struct Operands {
  Integers indices, kernel, out_shape, stride, padding;

  int64_t taps() const { return saturating_product(kernel[0], kernel[1], kernel[2]); }
};

int64_t bytes_per_voxel(int64_t taps) { return saturating_add(saturating_product(20, taps), 16); }

Operands read(const Problem& problem) {
  const Reader reader(kChecks, problem,
                      {"indices_shape", "kernel_size", "out_spatial_shape", "stride", "padding"});
  return {reader.get<Integers>("indices_shape"), reader.get<Integers>("kernel_size"),
          reader.get<Integers>("out_spatial_shape"), reader.get("stride", Integers{1, 1, 1}),
          reader.get("padding", Integers{0, 0, 0})};
}

// Halves the longest of the first `count` sizes until their product is at most `most`, then wins
// back what it can.
Integers shrink_product(Integers sizes, int64_t count, int64_t most) {
  const auto product = [&] { return element_count(std::span(sizes).first(count)); };
  while (product() > most) {
    int64_t& longest = *std::max_element(sizes.begin(), sizes.begin() + count);
    const int64_t half = ceil_div(longest, 2);
    longest = 1;
    longest = greater(most / product(), half);
  }
  return sizes;
}

void mend_invalid(Operands& in, Mender& mender) {
  const int64_t voxels = clamp(in.indices.empty() ? 1 : in.indices[0], 0, kMostCells);
  if (mender.breaks(in.indices == Integers{voxels, 4}, "indices_shape is ", in.indices,
                    ", but must be [N, 4], with N from 0 to 2^31")) {
    mender.change("indices_shape", in.indices, {voxels, 4});
  }
  mender.list("kernel_size", in.kernel, 3, 1, kInt32Max);
  mender.list("stride", in.stride, 3, 1, kInt32Max);
  mender.list("padding", in.padding, 3, 0, kInt32Max);
  mender.list("out_spatial_shape", in.out_shape, 4, 1, kMostCells, true);
  if (mender.breaks(element_count(std::span(in.out_shape).first(4)) <= kMostCells,
                    "out_spatial_shape is ", in.out_shape,
                    ", but int32 keys number at most 2^31 cells")) {
    Integers smaller = in.out_shape;
    smaller[0] = greater(kMostCells / element_count(std::span(smaller).subspan(1, 3)), 1);
    mender.change("out_spatial_shape", in.out_shape, shrink_product(smaller, 4, kMostCells));
  }
  if (mender.breaks(in.taps() <= kInt32Max, "kernel_size is ", in.kernel,
                    ", but must have fewer than 2^31 taps")) {
    mender.change("kernel_size", in.kernel, shrink_product(in.kernel, 3, kInt32Max));
  }
}

void mend_untileable(Operands& in, const Target& target, Mender& mender) {
  require_cores(kChecks, target, CoreKind::vector);
  if (mender.breaks(in.indices[0] > 0, "there are 0 voxels, but a launch needs at least 1; ",
                    "the outputs are empty, so launch nothing")) {
    mender.change("indices_shape", in.indices, {1, 4});
  }
  const int64_t room = target.bytes_of("ub");
  const auto need = [&](int64_t taps) {
    return bytes_needed(ascend_pairs_buffers(1, taps), "ub", target);
  };
  kChecks.require(room >= need(1), "target '", target.name, "' has ", room,
                  " bytes of UB, but no problem tiles in less than ", need(1));
  if (mender.breaks(need(in.taps()) <= room, "one voxel with ", in.taps(), " taps needs ",
                    need(in.taps()), " bytes of UB, but target '", target.name, "' has ", room)) {
    const int64_t most = largest_where(in.taps(), [&](int64_t n) { return need(n) <= room; });
    mender.change("kernel_size", in.kernel, shrink_product(in.kernel, 3, most));
  }
}

Operands read_valid(const Problem& problem, const Target* target, bool must_tile) {
  return require_valid(kChecks, read(problem), target, must_tile, mend_invalid, mend_untileable);
}

// The rule works in 32 bits, and its divisions by zero give zero.
uint32_t pieces(uint32_t n, uint32_t size) { return size == 0 ? 0 : (n + size - 1) / size; }
uint32_t last_piece(uint32_t n, uint32_t size) {
  return size == 0 ? 0 : n - size * (pieces(n, size) - 1);
}

// Calls use() with the fields that restate the attributes.
template <class Use>
void with_attributes(const Operands& in, int64_t taps, const Use& use) {
  use(std::initializer_list<std::pair<std::string_view, int64_t>>{{"kernelD", in.kernel[0]},
                                                                  {"kernelH", in.kernel[1]},
                                                                  {"kernelW", in.kernel[2]},
                                                                  {"kernelSize", taps},
                                                                  {"outfeatureB", in.out_shape[0]},
                                                                  {"outputDepth", in.out_shape[1]},
                                                                  {"outputHeight", in.out_shape[2]},
                                                                  {"outputWidth", in.out_shape[3]},
                                                                  {"strideDepth", in.stride[0]},
                                                                  {"strideHeight", in.stride[1]},
                                                                  {"strideWidth", in.stride[2]},
                                                                  {"paddingDepth", in.padding[0]},
                                                                  {"paddingHeight", in.padding[1]},
                                                                  {"paddingWidth", in.padding[2]}});
}

void tile(const Problem& problem, const Target& target, bool repair, Record& record) {
  Operands in = read(problem);
  uint32_t taps = 1;
  for (size_t axis = 0; axis < std::min<size_t>(3, in.kernel.size()); ++axis)
    taps *= static_cast<uint32_t>(in.kernel[axis]);
  const bool would_crash = in.indices.empty() || in.kernel.size() < 3 || in.stride.size() < 3 ||
                           in.padding.size() < 3 || in.out_shape.size() < 4 || 5 * taps + 4 == 0;
  if (repair || would_crash) in = read_valid(problem, &target, true);

  const int64_t room = target.bytes_of("ub");
  const uint64_t per_voxel = uint64_t{4} * (5 * taps + 4);
  auto capacity =
      static_cast<uint32_t>(static_cast<uint64_t>(room - kHeldBackBytes) / per_voxel / 32 * 32);
  if (repair && (capacity == 0 || room < kHeldBackBytes)) {
    // Fewer than 32 voxels make a sound tile. Only if not one fits is the reserve used too.
    const int64_t fitting = (room - kHeldBackBytes) / bytes_per_voxel(taps);
    capacity = static_cast<uint32_t>(clamp(fitting, 1, kInt32Max));
  }
  const auto voxels = static_cast<uint32_t>(in.indices[0]);
  const uint32_t per_core =
      32 * pieces(pieces(voxels, static_cast<uint32_t>(target.vector_cores)), 32);
  const uint32_t last_core = last_piece(voxels, per_core);
  const uint32_t per_tile = std::min(capacity, per_core);
  record.block_dim = pieces(voxels, per_core);
  record.workspace_bytes = 16 << 20;
  assign(record, {{"usedCoreNum", record.block_dim},
                  {"coreTask", per_core},
                  {"lastCoreTask", last_core},
                  {"moveLen", per_tile},
                  {"repeatTimes", pieces(per_core, per_tile)},
                  {"moveTail", last_piece(per_core, per_tile)},
                  {"lastRepeatTimes", pieces(last_core, per_tile)},
                  {"lastMoveTail", last_piece(last_core, per_tile)}});
  with_attributes(in, taps, [&](auto fields) { assign(record, fields); });
}

std::vector<TensorDesc> outputs(const Problem& problem) {
  const Operands in = read_valid(problem, nullptr, false);
  return {{"int32", {in.indices[0] * in.taps()}}, {"int32", {in.indices[0] * in.taps(), 4}}};
}

void walk_record(const Problem& problem, Walk& walk) {
  const Operands in = read_valid(problem, &walk.target(), false);
  walk.begin(kPairsChecks.op(), {{"num_voxels", in.indices[0]}, {"kernel_size", in.kernel}},
             CoreKind::vector,
             space_of({in.indices[0], {in.kernel[0], in.kernel[1], in.kernel[2]}}));
  walk.expect_key({0});
  with_attributes(in, in.taps(), [&](auto fields) { walk.agree(fields); });

  const int64_t used = walk["usedCoreNum"];
  const int64_t per_tile = walk["moveLen"];
  walk.expect(per_tile > 0 || used == 0, FindingKind::invalid,
              "zero-move-len: moveLen is 0, so the kernel's buffers hold no voxel");
  int64_t longest_tail = 0;
  // A core's tiles follow one another, so they are checked as one box.
  for (int64_t core = 0; core < lesser(used, walk.cores() + 1); ++core) {
    const int64_t tiles = walk[core + 1 == used ? "lastRepeatTimes" : "repeatTimes"];
    const int64_t tail = walk[core + 1 == used ? "lastMoveTail" : "moveTail"];
    if (tiles == 0) continue;
    if (core < walk.cores()) longest_tail = greater(longest_tail, tail);
    const int64_t first = core * walk["coreTask"];
    const int64_t count =
        lesser(saturating_product(tiles - 1, per_tile), kMaxCoordinate / 2) + tail;
    const Box box = box_of({{first, first + count}, {0, in.taps()}});
    walk.add_tile(core, box, volume(box, 2));
  }
  walk.expect(longest_tail <= per_tile, FindingKind::overflow, "a last tile has ", longest_tail,
              " voxels, but the buffers are sized for moveLen, which is ", per_tile);
  walk.tiling().block = {per_tile};
  walk.tiling().buffers = ascend_pairs_buffers(per_tile, walk["kernelSize"]);
  walk.check();
}

}  // namespace
}  // namespace tilery::ops::sparse_conv3d::vendor

namespace tilery::ascend {

detail::Rule sparse_conv3d_rule() {
  namespace own = ops::sparse_conv3d::vendor;
  Layout layout;
  layout
      .add(DType::uint32, {"usedCoreNum", "coreTask", "lastCoreTask", "moveLen", "repeatTimes",
                           "moveTail", "lastRepeatTimes", "lastMoveTail"})
      .add(DType::uint32,
           {"kernelD", "kernelH", "kernelW", "kernelSize", "outfeatureB", "outputDepth",
            "outputHeight", "outputWidth", "strideDepth", "strideHeight", "strideWidth",
            "paddingDepth", "paddingHeight", "paddingWidth"});
  return {"sparse_conv3d", layout,           own::tile,
          own::outputs,    own::walk_record, {"Ascend910B", "Ascend910_93"}};
}

}  // namespace tilery::ascend
