// The vendor rule: blocks, the resident strip, the tail split and the depths of L1.
#include "ops/lut_matmul/ascend/rule.hpp"

#include "plan/memory_use.hpp"
#include "target/catalogue.hpp"

namespace tilery::ops::lut_matmul::vendor {
namespace {

constexpr int64_t kMostBlockRows = 256;
constexpr int64_t kMostResidentBytes = 256 << 10;  // Whatever the size of L1.

Blocking choose_blocking(const Operands& in, const Target& target, int64_t most_rows,
                         bool may_reside) {
  const auto& [m, n, k, bits, group, table_range, format] = in.sizes;
  Blocking b = smallest_blocking(in);
  b.m = round_up(lesser(m, most_rows), kCubeSide);
  const int64_t block_rows = ceil_div(m, b.m);
  const int64_t strip_bytes = b.m * round_up(k, 32);
  const bool cores_keep_their_row =
      block_rows * ceil_div(n, b.n) <= target.cores ||
      (block_rows <= 4 && block_rows != 3 && target.cores % block_rows == 0);
  b.resident = may_reside && strip_bytes <= kMostResidentBytes && cores_keep_their_row;

  // Unsigned, as in the rule: what does not fit at all wraps around to plenty.
  const auto room = static_cast<uint64_t>(target.bytes_of("l1") - (in.has_bias ? 12 : 8) * b.n -
                                          (b.resident ? strip_bytes : 0));
  const auto step = static_cast<uint64_t>(b.n * b.k * ascend_weight_bits(bits) / 8 +
                                          (b.resident ? 0 : b.m * b.k));
  b.depth_b = static_cast<int64_t>(std::min<uint64_t>(ceil_div(k, b.k), room / step));
  b.depth_a = b.resident ? 1 : b.depth_b;
  b.copies_c = 8 * b.m * b.n <= target.bytes_of("l0c") && b.n <= 256 ? 2 : 1;
  return b;
}

// Only the height of a block is free. Validation has made sure that the lowest fits.
Blocking choose_sound_blocking(const Operands& in, const Target& target) {
  for (int64_t rows = kMostBlockRows;; rows -= kCubeSide) {
    for (const bool may_reside : {true, false}) {
      const Blocking b = choose_blocking(in, target, rows, may_reside);
      if (b.depth_b > 0 && fits(buffers_for(in, b), target)) return b;
    }
  }
}

void tile(const Problem& problem, const Target& target, bool repair, Record& record) {
  const int64_t cores = require_cores(kChecks, target, CoreKind::matrix);
  for (const char* memory : {"l1", "l0c"}) {
    kChecks.require(target.bytes_of(memory) > 0, "target '", target.name, "' has 0 bytes of ",
                    memory, ", in which no problem tiles");
  }
  const Operands in = read_valid(problem, &target, repair);
  const Blocking b = repair ? choose_sound_blocking(in, target)
                            : choose_blocking(in, target, kMostBlockRows, true);
  const auto& [m, n, k, bits, group, table_range, format] = in.sizes;
  const int64_t blocks = ceil_div(m, b.m) * ceil_div(n, b.n);
  const int64_t left_over = blocks % cores;
  const int64_t slices = !b.resident && left_over > 0 ? cores / left_over : 1;

  record.block_dim = blocks >= cores ? cores : blocks * slices;
  record.tiling_key = b.resident ? kResidentKey : kStreamingKey;
  record.workspace_bytes = target.system_workspace_bytes;
  constexpr size_t kBatchFields = 15;
  for (const Field& field : record.fields().first(kBatchFields)) record.set(field.name, 1);
  constexpr int64_t kInt32Code = 3;
  assign(record, {{"biasDtype", kInt32Code},
                  {"groupSizeM", in.group_m},
                  {"groupSizeN", group.n},
                  {"groupSizeK", group.k}});
  assign(record, {{"usedCoreNum", record.block_dim},
                  {"M", m},
                  {"N", n},
                  {"Ka", k},
                  {"Kb", k},
                  {"isBias", in.has_bias}});
  assign(record,
         {{"singleCoreM", lesser(m, b.m)}, {"singleCoreN", lesser(n, b.n)}, {"singleCoreK", k}});
  assign(record, {{"baseM", b.m},
                  {"baseN", b.n},
                  {"baseK", b.k},
                  {"depthA1", b.depth_a},
                  {"depthB1", b.depth_b}});
  assign(record, {{"stepM", 1}, {"stepN", 1}, {"stepKa", 1}, {"stepKb", 1}});
  assign(record, {{"dbL0A", b.copies_a}, {"dbL0B", b.copies_b}, {"dbL0C", b.copies_c}});
  assign(record, {{"mTailTile", slices},
                  {"nTailTile", 1},
                  {"mBaseTailSplitCnt", 1},
                  {"nBaseTailSplitCnt", 1}});
}

std::vector<TensorDesc> outputs(const Problem& problem) {
  const Operands in = read_valid(problem, nullptr, false);
  return {{in.out_dtype, {in.sizes.m, in.sizes.n}}};
}

}  // namespace
}  // namespace tilery::ops::lut_matmul::vendor

namespace tilery::ascend {

detail::Rule lut_matmul_rule() {
  namespace own = ops::lut_matmul::vendor;
  constexpr DType kUnsigned = DType::uint32;
  constexpr DType kSigned = DType::int32;
  Layout layout;
  layout.part("params")
      .add(kUnsigned,
           {"batchA", "batchB", "batchC", "batchA1", "batchA2", "batchA3", "batchA4", "batchB1",
            "batchB2", "batchB3", "batchB4", "batchC1", "batchC2", "batchC3", "batchC4"})
      .add(kUnsigned,
           {"singleCoreBatch", "isPerTensor", "isPertoken", "isDoubleScale", "biasThreeDim",
            "ubCalcM", "ubCalcN", "needUbBuffer", "realSingleCoreM", "realSingleCoreN", "biasDtype",
            "ubSize", "isMClash", "isNClash", "groupSizeM", "groupSizeN", "groupSizeK"});
  layout.part("matmulTiling")
      .add(kSigned,
           {"usedCoreNum", "M", "N", "Ka", "Kb", "singleCoreM", "singleCoreN", "singleCoreK",
            "baseM", "baseN", "baseK", "depthA1", "depthB1", "stepM", "stepN", "isBias"})
      .add(kSigned, {"transLength", "iterateOrder", "shareMode", "shareL1Size", "shareL0CSize",
                     "shareUbSize", "batchM", "batchN", "singleBatchM", "singleBatchN", "stepKa",
                     "stepKb", "depthAL1CacheUB", "depthBL1CacheUB", "dbL0A", "dbL0B", "dbL0C"})
      .add(kSigned, {"ALayoutInfoB", "ALayoutInfoS", "ALayoutInfoN", "ALayoutInfoG", "ALayoutInfoD",
                     "BLayoutInfoB", "BLayoutInfoS", "BLayoutInfoN", "BLayoutInfoG", "BLayoutInfoD",
                     "CLayoutInfoB", "CLayoutInfoS1", "CLayoutInfoN", "CLayoutInfoG",
                     "CLayoutInfoS2", "BatchNum", "mxTypePara"});
  layout.part("tileL2cacheTiling")
      .add(kUnsigned,
           {"mTileCntL2", "nTileCntL2", "mTileBlock", "nTileBlock", "calOrder", "isBasicTiling"});
  layout.part("adaptiveSlidingWin")
      .add(kUnsigned, {"mTailTile", "nTailTile", "mBaseTailSplitCnt", "nBaseTailSplitCnt",
                       "mTailMain", "nTailMain"});
  return {"lut_matmul", layout, own::tile, own::outputs, own::walk_record, {"MC62CM12A"}};
}

}  // namespace tilery::ascend
