// What the vendor's kernel does with a record. It walks the *padded* grid of sequence, head and
// block of queries, from its core's start to the next core's.
#include <cmath>

#include "ops/attention/ascend/rule.hpp"
#include "plan/split.hpp"

namespace tilery::ops::attention::vendor {
namespace {

// Every row must be written, even one that sees no key. So there is no mask here, and a sequence
// without keys is given one.
Space rows_to_write(const AttentionProblem& problem) {
  Space space = space_of(problem);
  for (Region& region : space.regions) {
    region.band.reset();
    region.box.end[kKey] = greater(region.box.end[kKey], 1);
  }
  return space;
}

void add_run(const Operands& in, int64_t core, Range positions, int64_t blocks, Walk& walk) {
  const auto cell = [&](int64_t position) {
    return Point{position / blocks / in.q_heads, position / blocks % in.q_heads, position % blocks};
  };
  const Point grid{in.batch, in.q_heads, blocks};
  for_each_box_between(cell(positions.begin), cell(positions.end), grid, 3, [&](const Box& cells) {
    walk.expect_tiles(std::ssize(walk.tiling().tiles) + along(cells, 0).size());
    for (int64_t b = cells.begin[0]; b < cells.end[0]; ++b) {
      const Head head = head_of(in, b, true);
      const Range units = along(cells, 2).intersect({0, head.units});
      if (units.empty()) continue;
      const int64_t weight = head.weight_before(units.end) - head.weight_before(units.begin);
      walk.add_tile(core,
                    box_of({{b, b + 1},
                            along(cells, 1),
                            {units.begin * kBlock, lesser(units.end * kBlock, in.q_len(b))},
                            {0, greater(in.kv_len(b), 1)}}),
                    static_cast<double>(weight * along(cells, 1).size()));
    }
  });
}

void add_runs(const Operands& in, Walk& walk) {
  const int64_t used = walk["coreNum"];
  const int64_t most_blocks = ceil_div(in.q_seqlen, kBlock);
  const int64_t blocks = walk["qSeqlenOuterSize"];
  const bool usable =
      walk.expect(used >= 0 && used <= kMostCores, FindingKind::invalid, "coreNum is ", used,
                  ", but the start arrays describe at most ", kMostCores, " cores");
  const bool in_grid = walk.expect(blocks >= 0 && blocks <= most_blocks, FindingKind::out_of_range,
                                   "qSeqlenOuterSize is ", blocks, ", but the queries make ",
                                   most_blocks, " blocks");
  const int64_t end = in.batch * in.q_heads * (in_grid ? blocks : 0);
  if (!usable || end == 0) return;

  const auto unit_of = [&](int64_t core) { return walk.record().get("sparseStartIdx", core); };
  const auto start_of = [&](int64_t core) {
    return walk.record().get("bnAxisStartIdx", core) * blocks + clamp(unit_of(core), 0, blocks);
  };
  for (int64_t core = 0; core < used; ++core) {
    const bool last = core + 1 == used;
    const bool last_head_cut = last && unit_of(used) != 0;
    Range run{start_of(core), last ? end : start_of(core + 1)};
    if (last_head_cut) run.end = end - blocks + clamp(unit_of(used), 0, blocks);
    // Rows before this core's start are an earlier core's, wherever this one stops.
    const int64_t last_rows_end = end - blocks + ceil_div(in.q_len(in.batch - 1), kBlock);
    walk.expect(!last_head_cut || greater(run.begin, run.end) >= last_rows_end, FindingKind::gap,
                "q-rows-dropped: sparseStartIdx[", used, "] is ", unit_of(used),
                ", which ends the last head before its ", in.q_len(in.batch - 1), " rows are done");
    walk.expect(unit_of(core) >= 0 && (run.empty() || run.end <= end), FindingKind::out_of_range,
                "core ", core, " is sent outside the ", in.batch * in.q_heads, " heads of ", blocks,
                " blocks");
    run = run.intersect({0, end});
    if (!run.empty()) add_run(in, core, run, blocks, walk);
  }
}

}  // namespace

void walk_record(const Problem& problem, Walk& walk) {
  const Operands in = read_valid(problem, false);
  walk.expect_tiles(in.batch);
  AttentionProblem lengths{.q_lens = in.q_lens.value_or(Integers(in.batch, in.q_seqlen)),
                           .kv_lens = in.kv_lens.value_or(Integers(in.batch, in.kv_seqlen)),
                           .q_heads = in.q_heads};
  walk.begin(kChecks.op(),
             {{"q_lens", lengths.q_lens},
              {"kv_lens", lengths.kv_lens},
              {"q_heads", in.q_heads},
              {"kv_heads", in.kv_heads},
              {"head_dim", in.head_dim},
              {"dtype", in.dtype},
              {"causal",
               in.mask == kTopLeft ? Value("top_left") : Value(int64_t{in.mask == kBottomRight})}},
             CoreKind::matrix, rows_to_write(lengths));
  walk.expect_key({0});
  with_restated_fields(in, [&](auto fields) { walk.agree(fields); });
  const double scale = walk.record().get_float("scaleValue");
  // Tiling functions that work in float and in double differ in the last place, which for the
  // smallest floats is no longer in proportion to them.
  const double last_place = std::max(0x1p-22 * std::abs(in.scale), 0x1p-149);
  walk.expect(std::abs(scale - in.scale) <= last_place, FindingKind::invalid, "scaleValue is ",
              scale, ", but the problem has ", in.scale);
  walk.expect(in.head_dim <= kBlock && (in.block_size == 0 || kBlock % in.block_size == 0),
              FindingKind::invalid, "beyond-kernel-limit: head_dim is ", in.head_dim,
              " and block_size is ", in.block_size,
              ", but the vendor's kernel needs at most 128 and a divisor of 128");
  walk.advise("memory was not judged: an attention record does not give its kernel's buffer sizes");
  walk.tiling().block = {1, 1, kBlock, kBlock};
  add_runs(in, walk);
  walk.check();
  std::erase_if(walk.tiling().tiles,
                [&](const Tile& tile) { return in.kv_len(tile.box.begin[kRequest]) == 0; });
}

}  // namespace tilery::ops::attention::vendor
