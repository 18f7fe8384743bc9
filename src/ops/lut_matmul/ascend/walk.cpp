// What the vendor's kernel does with a record. In each round a core holds a *ticket*, which stands
// for a block of the output. In the last round several cores share a ticket, and slice its rows.
#include "ops/lut_matmul/ascend/rule.hpp"
#include "target/catalogue.hpp"

namespace tilery::ops::lut_matmul::vendor {
namespace {

struct BlockGrid {
  int64_t rows;
  int64_t columns;

  std::pair<int64_t, int64_t> resident_block(int64_t ticket) const {
    return {ticket % rows, ticket / rows};
  }

  // The sliding window: bands of 4 rows (the last takes those left over) are filled a column at a
  // time, to and fro, so that cores at work together share operands in L2.
  std::pair<int64_t, int64_t> streaming_block(int64_t ticket) const {
    const int64_t usual_height = lesser(4, rows);
    const int64_t last_band = rows / usual_height - 1;
    const int64_t band = lesser(ticket / (usual_height * columns), last_band);
    const int64_t height = band == last_band ? rows - band * usual_height : usual_height;
    const int64_t place = ticket - band * usual_height * columns;
    const int64_t step = place / height % columns;
    return {band * usual_height + place % height, band % 2 == 0 ? step : columns - 1 - step};
  }
};

void add_blocks(const Operands& in, const Blocking& b, Walk& walk) {
  const auto& [m, n, k, bits, group, table_range, format] = in.sizes;
  const BlockGrid grid{ceil_div(m, b.m), ceil_div(n, b.n)};
  const int64_t blocks = grid.rows * grid.columns;
  const int64_t used = walk["usedCoreNum"];
  const int64_t rounds = ceil_div(blocks, used);
  walk.expect_tiles(blocks);

  int64_t repeated = 0;
  int64_t thin = 0;
  bool keeps_its_strip = true;
  for (int64_t core = 0; core < lesser(used, walk.cores() + 1); ++core) {
    std::optional<int64_t> strip;
    for (int64_t round = 0; round < rounds; ++round) {
      const int64_t slices = round + 1 == rounds ? walk["mTailTile"] : 1;
      const int64_t ticket = round * used + core / slices;
      if (ticket >= blocks && b.resident) continue;
      const auto [i, j] = b.resident ? grid.resident_block(ticket) : grid.streaming_block(ticket);
      const Range block = Range{0, m}.intersect({i * b.m, (i + 1) * b.m});
      const int64_t height = ceil_div(block.size(), slices);
      const int64_t first = block.begin + core % slices * height;
      const Range rows = block.intersect({first, first + height});
      if (rows.empty()) continue;
      // A ticket past the end wraps onto a block that another core writes too, with equal values.
      if (ticket >= blocks) {
        ++repeated;
        continue;
      }
      thin += slices > 1 && height < kCubeSide ? 1 : 0;
      keeps_its_strip &= strip.value_or(i) == i;
      strip = i;
      const Box box = box_of({rows, Range{0, n}.intersect({j * b.n, (j + 1) * b.n}), {0, k}});
      walk.add_tile(core, box, volume(box, 3));
    }
  }
  walk.expect(keeps_its_strip || !b.resident, FindingKind::invalid,
              "the resident kernel loads one strip of x for each core, but with ", used,
              " cores and ", grid.rows, " rows of blocks a core moves to another");
  if (repeated > 0)
    walk.advise(repeated, " spare cores of the last round repeat blocks that others compute");
  if (thin > 0)
    walk.advise(thin, " slices of the last round are thinner than the cube's ", kCubeSide, " rows");
}

bool check_blocking(const Operands& in, const Blocking& b, Walk& walk) {
  bool usable = true;
  for (const char* name : {"usedCoreNum", "baseM", "baseN", "baseK", "mTailTile"}) {
    usable &= walk.expect(walk[name] >= 1, FindingKind::invalid, name, " is ", walk[name],
                          ", but the kernel divides by it");
  }
  if (!usable) return false;

  const int64_t granule = ascend_granule(in.sizes.bits);
  for (const auto& [name, step] :
       {std::pair{"baseM", kCubeSide}, {"baseN", granule}, {"baseK", granule}}) {
    walk.expect(walk[name] % step == 0, FindingKind::misaligned, name, " is ", walk[name],
                ", but must be a multiple of ", step);
  }
  const auto& [m, n, k, bits, group, table_range, format] = in.sizes;
  walk.expect(blocks_are_groups(n, b.n, group.n) && blocks_are_groups(k, b.k, group.k),
              FindingKind::invalid, "wrong-tables: each block of ", b.n, " x ", b.k,
              " weights takes the next table, but the tables are for groups of ", group.n, " x ",
              group.k);
  walk.expect(b.depth_b >= 1 && (b.resident || b.depth_a >= 1), FindingKind::invalid,
              "zero-depth: depthA1 is ", b.depth_a, " and depthB1 is ", b.depth_b,
              ", but L1 must hold at least one tile of each");
  for (const char* name : {"dbL0A", "dbL0B", "dbL0C"}) {
    walk.expect(walk[name] == 1 || walk[name] == 2, FindingKind::invalid, name, " is ", walk[name],
                ", but must be 1 or 2");
  }
  walk.expect(walk["nTailTile"] <= 1, FindingKind::invalid, "nTailTile is ", walk["nTailTile"],
              ", but this kernel slices blocks along M only");

  walk.tiling().block = {b.m, b.n, b.k};
  walk.tiling().buffers = buffers_for(in, b);
  for (Buffer& buffer : walk.tiling().buffers) buffer.copies = greater(buffer.copies, 1);
  return true;
}

}  // namespace

void walk_record(const Problem& problem, Walk& walk) {
  const Operands in = read_valid(problem, &walk.target(), false);
  const auto& [m, n, k, bits, group, table_range, format] = in.sizes;
  walk.begin(kChecks.op(),
             {{"m", m},
              {"n", n},
              {"k", k},
              {"bits", bits},
              {"group", Integers{group.n, group.k}},
              {"table_per_block", int64_t{1}}},
             CoreKind::matrix, space_of(in.sizes));
  walk.expect_key({kStreamingKey, kResidentKey});
  walk.agree(
      {{"M", m}, {"N", n}, {"Ka", k}, {"Kb", k}, {"singleCoreK", k}, {"isBias", in.has_bias}});
  walk.agree({{"groupSizeN", group.n}, {"groupSizeK", group.k}});
  const Blocking blocking{
      walk["baseM"],   walk["baseN"],   walk["baseK"], walk.record().tiling_key == kResidentKey,
      walk["depthA1"], walk["depthB1"], walk["dbL0A"], walk["dbL0B"],
      walk["dbL0C"]};
  if (check_blocking(in, blocking, walk)) add_blocks(in, blocking, walk);
  walk.check();
  if (problem.contains("x2_offset"))
    walk.advise("x2_offset never reaches the kernel; pack it into the scale words");
}

}  // namespace tilery::ops::lut_matmul::vendor
