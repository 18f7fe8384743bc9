// The vendor's DispatchLayout: the record restates the problem, and each core takes its even share
// of the tokens as a single tile.
#include "ascend/rule.hpp"
#include "ops/dispatch_layout/plan.hpp"
#include "plan/memory_use.hpp"
#include "plan/split.hpp"

namespace tilery::ops::dispatch_layout::vendor {
namespace {

using namespace ascend;

constexpr int64_t kMostExperts = 384;  // And ranks.
constexpr int64_t kMostChoices = 16;

struct Operands {
  Integers shape;
  std::string dtype;
  std::vector<std::string> output_dtypes;
  DispatchLayoutProblem sizes;
};

Operands read(const Problem& problem) {
  const Reader reader(kChecks, problem,
                      {"topk_idx_shape", "topk_idx_dtype", "output_dtypes", "num_tokens",
                       "num_ranks", "num_experts", "num_topk"});
  const std::optional<Integers> shape = reader.find<Integers>("topk_idx_shape");
  const auto size = [&](std::string_view key, size_t axis) {
    return shape && axis < shape->size() ? reader.get(key, (*shape)[axis])
                                         : reader.get<int64_t>(key);
  };
  const DispatchLayoutProblem sizes{size("num_tokens", 0), size("num_topk", 1),
                                    reader.get<int64_t>("num_experts"),
                                    reader.get<int64_t>("num_ranks")};
  return {shape.value_or(Integers{sizes.num_tokens, sizes.num_topk}),
          reader.get<std::string>("topk_idx_dtype", "int64"),
          reader.get("output_dtypes", std::vector<std::string>(3, "int32")), sizes};
}

// What the vendor rule itself refuses.
void mend_limits(Operands& in, Mender& mender) {
  mender.in_range("num_ranks", in.sizes.num_ranks, 1, kMostExperts);
  mender.in_range("num_experts", in.sizes.num_experts, 1, kMostExperts);
  mender.in_range("num_topk", in.sizes.num_topk, 1, kMostChoices);
  mender.one_of("topk_idx_dtype", in.dtype, {"int64"});
  const std::vector<std::string> wanted(3, "int32");
  if (mender.breaks(in.output_dtypes == wanted, "output_dtypes must be int32, three times")) {
    mender.change("output_dtypes", in.output_dtypes, wanted);
  }
  if (mender.breaks(in.shape.size() == 2, "topk_idx_shape is ", in.shape,
                    ", but must have 2 axes")) {
    mender.change("topk_idx_shape", in.shape, {in.sizes.num_tokens, in.sizes.num_topk});
  }
}

// That, and what it lets through.
void mend_invalid(Operands& in, Mender& mender) {
  mend_limits(in, mender);
  auto& [tokens, choices, experts, ranks, uneven] = in.sizes;
  if (mender.breaks(experts % ranks == 0, "num_experts is ", experts,
                    ", but must be a multiple of num_ranks, which is ", ranks)) {
    mender.change("num_experts", experts,
                  lesser(round_up(experts, ranks), round_down(kMostExperts, ranks)));
  }
  if (mender.breaks(tokens == in.shape[0], "num_tokens is ", tokens, ", but topk_idx_shape is ",
                    in.shape)) {
    mender.change("num_tokens", tokens, in.shape[0]);
  }
  mender.in_range("num_tokens", tokens, 0, kInt32Max);
  if (mender.breaks(in.shape == Integers{tokens, choices}, "num_topk is ", choices,
                    ", but topk_idx_shape is ", in.shape)) {
    mender.change("num_topk", choices, clamp(in.shape[1], 1, kMostChoices));
    mender.change("topk_idx_shape", in.shape, {tokens, choices});
  }
}

// The record cannot make a core loop over smaller tiles.
void mend_untileable(Operands& in, const Target& target, Mender& mender) {
  const int64_t cores = require_cores(kChecks, target, CoreKind::vector);
  const int64_t share = ceil_div(in.sizes.num_tokens, cores);
  const auto need = [&](int64_t tokens) {
    return bytes_needed(ascend_buffers(in.sizes, tokens), "ub", target);
  };
  const int64_t room = target.bytes_of("ub");
  if (share == 0 || need(share) <= room) return;
  mender.breaks(false, "a core's ", share, " tokens need ", need(share),
                " bytes of UB, but target '", target.name, "' has ", room);
  const int64_t most =
      need(1) > room ? 0 : largest_where(share, [&](int64_t n) { return need(n) <= room; });
  mender.change("num_tokens", in.sizes.num_tokens, most * cores);
  mender.change("topk_idx_shape", in.shape, {most * cores, in.sizes.num_topk});
}

Operands read_valid(const Problem& problem, const Target* target, bool must_tile) {
  return require_valid(kChecks, read(problem), target, must_tile, mend_invalid, mend_untileable);
}

void tile(const Problem& problem, const Target& target, bool repair, Record& record) {
  Operands in = read(problem);
  Mender limits(kChecks);
  mend_limits(in, limits);
  if (repair || limits.found_fault()) in = read_valid(problem, &target, true);
  record.block_dim = target.vector_cores;
  record.workspace_bytes = 18 << 20;
  assign(record, {{"numTokens", in.sizes.num_tokens},
                  {"numRanks", in.sizes.num_ranks},
                  {"numExperts", in.sizes.num_experts},
                  {"numTopk", in.sizes.num_topk},
                  {"totalUbSize", target.bytes_of("ub")}});
}

std::vector<TensorDesc> outputs(const Problem& problem) {
  const DispatchLayoutProblem sizes = read_valid(problem, nullptr, false).sizes;
  return {{"int32", {sizes.num_ranks}},
          {"int32", {sizes.num_experts}},
          {"int32", {sizes.num_tokens, sizes.num_ranks}}};
}

void walk_record(const Problem& problem, Walk& walk) {
  const DispatchLayoutProblem sizes = read_valid(problem, &walk.target(), false).sizes;
  walk.begin(kChecks.op(),
             {{"num_tokens", sizes.num_tokens},
              {"num_topk", sizes.num_topk},
              {"num_experts", sizes.num_experts},
              {"num_ranks", sizes.num_ranks}},
             CoreKind::vector, space_of(sizes));
  walk.expect_key({0});
  walk.agree({{"numTokens", sizes.num_tokens},
              {"numRanks", sizes.num_ranks},
              {"numExperts", sizes.num_experts},
              {"numTopk", sizes.num_topk}});

  const DispatchLayoutProblem told{walk["numTokens"], walk["numTopk"], walk["numExperts"],
                                   walk["numRanks"]};
  const int64_t working = lesser(told.num_tokens, walk.cores());
  for (int64_t core = 0; core < working; ++core) {
    const Range tokens = even_share(told.num_tokens, working, core);
    walk.add_tile(core, box_of({tokens}), static_cast<double>(tokens.size() * sizes.num_topk));
    if (core == 0) walk.tiling().buffers = ascend_buffers(told, tokens.size());
  }
  walk.check();
}

}  // namespace
}  // namespace tilery::ops::dispatch_layout::vendor

namespace tilery::ascend {

detail::Rule dispatch_layout_rule() {
  namespace own = ops::dispatch_layout::vendor;
  Layout layout;
  layout
      .skip(64 + 280)  // Two headers for communication, which nothing writes or reads.
      .add(DType::uint32, {"numTokens", "numRanks", "numExperts", "numTopk"})
      .add(DType::uint64, {"totalUbSize"});
  return {"dispatch_layout", layout, own::tile, own::outputs, own::walk_record, {"Ascend910_93"}};
}

}  // namespace tilery::ascend
