// The vendor rule: its problem, and its greedy split.
#include "ops/attention/ascend/rule.hpp"

#include <bit>
#include <cmath>

#include "plan/split.hpp"

namespace tilery::ops::attention::vendor {
namespace {

constexpr int64_t kUint32Max = (int64_t{1} << 32) - 1;

// As the rule rounds, which matters for the negative lengths that it lets through.
int64_t blocks_in(int64_t length) { return (length + kBlock - 1) / kBlock; }

Operands read(const Problem& problem) {
  const Reader reader(
      kChecks, problem,
      {"batch", "q_heads", "kv_heads", "q_seqlen", "kv_seqlen", "head_dim", "num_blocks",
       "block_size", "max_blocks_per_batch", "mask_type", "scale", "dtype", "q_lens", "kv_lens"});
  std::optional<Integers> q_lens = reader.find<Integers>("q_lens");
  std::optional<Integers> kv_lens = reader.find<Integers>("kv_lens");
  const auto padded_length = [&](std::string_view key, const std::optional<Integers>& lens,
                                 int64_t least) {
    if (!lens) return reader.get<int64_t>(key);
    for (const int64_t length : *lens) least = greater(least, length);
    return reader.get(key, least);
  };
  const auto q_heads = reader.get<int64_t>("q_heads");
  const int64_t head_dim = reader.get("head_dim", kBlock);
  return {.batch = reader.get<int64_t>("batch", q_lens    ? std::ssize(*q_lens)
                                                : kv_lens ? std::ssize(*kv_lens)
                                                          : 1),
          .q_heads = q_heads,
          .kv_heads = reader.get("kv_heads", q_heads),
          .q_seqlen = padded_length("q_seqlen", q_lens, 0),
          .kv_seqlen = padded_length("kv_seqlen", kv_lens, 1),
          .head_dim = head_dim,
          .num_blocks = reader.get<int64_t>("num_blocks", 0),
          .block_size = reader.get<int64_t>("block_size", 0),
          .max_blocks_per_batch = reader.get<int64_t>("max_blocks_per_batch", 0),
          .mask = reader.get<int64_t>("mask_type", kNoMask),
          .scale = reader.get("scale", 1 / std::sqrt(static_cast<double>(greater(head_dim, 1)))),
          .dtype = reader.get<std::string>("dtype", "float16"),
          .q_lens = std::move(q_lens),
          .kv_lens = std::move(kv_lens)};
}

// An upper bound on the sum of all weights.
int64_t most_weight(const Operands& in) {
  return saturating_product(in.batch, in.q_heads, ceil_div(in.q_seqlen, kBlock),
                            ceil_div(in.kv_seqlen, kBlock));
}

void mend_invalid(Operands& in, Mender& mender) {
  for (const std::optional<Integers>* lens : {&in.q_lens, &in.kv_lens}) {
    const int64_t count = *lens ? std::ssize(**lens) : in.batch;
    if (mender.breaks(in.batch == count, "batch is ", in.batch, ", but ", count,
                      " lengths are given")) {
      mender.change("batch", in.batch, count);
    }
  }
  mender.in_range("batch", in.batch, 0, kUint32Max);
  mender.in_range("q_heads", in.q_heads, 1, kUint32Max / greater(in.batch, 1));
  mender.in_range("kv_heads", in.kv_heads, 1, in.q_heads);
  if (mender.breaks(in.q_heads % in.kv_heads == 0, "q_heads is ", in.q_heads,
                    ", but must be a multiple of kv_heads, which is ", in.kv_heads)) {
    mender.change("q_heads", in.q_heads, round_down(in.q_heads, in.kv_heads));
  }
  mender.in_range("kv_seqlen", in.kv_seqlen, 1, kMaxLength);
  // The weights must add up to less than 2^61.
  const int64_t per_block =
      saturating_product(greater(in.batch, 1), in.q_heads, ceil_div(in.kv_seqlen, kBlock));
  mender.in_range("q_seqlen", in.q_seqlen, 0,
                  lesser(kMaxLength, saturating_product(kMaxCoordinate / per_block, kBlock)));
  if (in.q_lens) mender.list("q_lens", *in.q_lens, in.batch, 0, in.q_seqlen);
  if (in.kv_lens) mender.list("kv_lens", *in.kv_lens, in.batch, 0, in.kv_seqlen);
  mender.in_range("head_dim", in.head_dim, 1, kMaxHeadDim);
  mender.in_range("mask_type", in.mask, kNoMask, kBottomRight);
  mender.in_range("num_blocks", in.num_blocks, 0, kUint32Max);
  mender.in_range("block_size", in.block_size, 0, kUint32Max);
  mender.in_range("max_blocks_per_batch", in.max_blocks_per_batch, 0, kUint32Max);
  mender.one_of("dtype", in.dtype, {"float16", "bfloat16"});
  if (mender.breaks(std::abs(in.scale) < 1e38, "scale is ", in.scale,
                    ", but must be a finite float32")) {
    mender.change("scale", in.scale, 1);
  }
}

void mend_beyond_kernel(Operands& in, Mender& mender) {
  if (mender.breaks(in.head_dim <= kBlock, "head_dim is ", in.head_dim,
                    ", but the vendor's kernel takes at most 128")) {
    mender.change("head_dim", in.head_dim, kBlock);
  }
  if (mender.breaks(in.block_size == 0 || kBlock % in.block_size == 0, "block_size is ",
                    in.block_size, ", but the vendor's kernel needs a divisor of 128")) {
    mender.change(
        "block_size", in.block_size,
        static_cast<int64_t>(std::bit_ceil(static_cast<uint64_t>(lesser(in.block_size, kBlock)))));
  }
}

// The rule validates nothing. These are the problems on which it dies, or does what C++ leaves
// undefined, so that there is no record of its own to give.
bool would_crash(const Operands& in) {
  for (const std::optional<Integers>* lens : {&in.q_lens, &in.kv_lens}) {
    const auto absurd = [](int64_t length) { return length < -kMaxLength || length > kMaxLength; };
    if (*lens &&
        (std::ssize(**lens) != in.batch || std::any_of((*lens)->begin(), (*lens)->end(), absurd)))
      return true;
  }
  Operands longest = in;
  longest.q_seqlen = std::abs(clamp(in.q_seqlen, -kMaxLength, kMaxLength));
  for (int64_t b = 0; (in.q_lens || in.kv_lens) && b < in.batch; ++b) {
    longest.q_seqlen = greater(longest.q_seqlen, in.q_len(b));
    longest.kv_seqlen = greater(longest.kv_seqlen, in.kv_len(b));
  }
  return in.batch < 0 || in.kv_heads < 1 || in.q_heads < 0 ||
         saturating_product(in.batch, in.q_heads) > kUint32Max || in.q_heads > kUint32Max ||
         in.q_seqlen < -kMaxLength || in.q_seqlen > kMaxLength || in.kv_seqlen < 1 ||
         in.kv_seqlen > kMaxLength || most_weight(longest) > kMaxCoordinate;
}

struct Start {
  int64_t head = 0;  // Counted over all sequences.
  int64_t unit = 0;
};

// A unit begins the next core if more than half of it would lie past the present core's quota.
// That is true of all units from some point on, so the point is searched for and not walked to.
class Splitter {
 public:
  Splitter(const Operands& in, bool every_row, int64_t cores, int64_t most_cores)
      : cores_(cores), most_cores_(most_cores) {
    // Sequences without lengths of their own are all alike: as good as one with more heads.
    const bool alike = !in.q_lens && !in.kv_lens;
    const int64_t sequences = alike ? lesser(in.batch, 1) : in.batch;
    const int64_t heads = alike ? in.batch * in.q_heads : in.q_heads;
    for (int64_t b = 0; b < sequences; ++b) one_head_weight_ += head_of(in, b, every_row).weight();
    if (alike) one_head_weight_ *= in.batch;
    total_ = one_head_weight_ * in.q_heads;

    for (int64_t b = 0; b < sequences && heads > 0; ++b) {
      const Head head = head_of(in, b, every_row);
      if (head.units <= 0) continue;
      cut_sequence(head, b * heads, heads);
      done_ += heads * head.weight();
      last_units_ = head.units;
    }
  }

  int64_t one_head_weight() const { return one_head_weight_; }
  const std::vector<Start>& starts() const { return starts_; }
  int64_t last_units() const { return last_units_; }

 private:
  // In doubles, as the rule has it: exact arithmetic gives other records.
  int64_t quota() const {
    return static_cast<int64_t>(static_cast<double>(total_) / static_cast<double>(cores_) *
                                static_cast<double>(starts_.size()));
  }

  void cut_sequence(const Head& head, int64_t first_head, int64_t heads) {
    const int64_t weight = head.weight();
    Start next{0, last_units_ == 0 ? 1 : 0};  // The very first unit stays on core 0.
    while (next.head < heads && std::ssize(starts_) < most_cores_) {
      const int64_t room = quota() - done_ - next.head * weight;
      const auto stays = [&](int64_t unit) {
        return head.weight_before(unit) + head.weight_before(unit + 1) <= 2 * room;
      };
      if (next.unit == head.units) {
        next = {next.head + 1, 0};
      } else if (stays(head.units - 1)) {
        next = {weight == 0 ? heads : next.head + greater(room / weight, 1), 0};
      } else {
        const int64_t first = next.unit;
        next.unit += largest_where(head.units - first,
                                   [&](int64_t n) { return n == 1 || stays(first + n - 2); }) -
                     1;
        starts_.push_back({first_head + next.head, next.unit++});
      }
    }
  }

  int64_t cores_;
  int64_t most_cores_;
  int64_t one_head_weight_ = 0;
  int64_t total_ = 0;
  int64_t done_ = 0;
  int64_t last_units_ = 0;
  std::vector<Start> starts_{Start{}};
};

// The kernel stops the last head where the last unit did, and starts no core past block_dim.
bool covers_everything(const Operands& in, const Splitter& split, int64_t cores) {
  const bool last_head_whole =
      split.last_units() == 0 || split.last_units() * kBlock >= in.q_len(in.batch - 1);
  return last_head_whole && std::ssize(split.starts()) <= lesser(cores, kMostCores);
}

void tile(const Problem& problem, const Target& target, bool repair, Record& record) {
  Operands in = repair ? read_valid(problem, true) : read(problem);
  if (!repair && would_crash(in)) in = read_valid(problem, true);
  const int64_t cores = record.block_dim = require_cores(kChecks, target, CoreKind::matrix);
  Splitter split(in, false, cores, kMostCores + 1);
  if (repair && !covers_everything(in, split, cores)) {
    split = Splitter(in, true, lesser(cores, kMostCores), lesser(cores, kMostCores));
  }
  const int64_t used = std::ssize(split.starts());
  kChecks.require(used <= kMostCores, "the vendor rule would use more of the ", cores,
                  " cores than the 63 that its record can hold; repair gives a record for 63");

  const int64_t total_size =
      in.q_heads * (split.one_head_weight() / ceil_div(in.kv_seqlen, kBlock));
  const int64_t factor = (total_size + used - 1) / used;
  const int64_t tail = factor == 0 ? 0 : total_size % factor;
  with_restated_fields(in, [&](auto fields) { assign(record, fields); });
  record.set_float("scaleValue", static_cast<float>(in.scale));
  // These two are backwards in the rule, and the kernel does not use them.
  assign(record, {{"actualSeqLengthsSize", in.q_lens ? 0 : in.batch},
                  {"actualSeqLengthsKVSize", in.kv_lens ? 0 : in.batch},
                  {"coreNum", used},
                  {"totalSize", total_size},
                  {"qSeqlenOuterSize", blocks_in(in.q_seqlen)},
                  {"splitFactorSize", factor},
                  {"splitFactorTailSize", tail == 0 ? factor : tail}});
  for (int64_t core = 0; core <= used; ++core) {
    const Start start =
        core < used ? split.starts()[core] : Start{in.batch * in.q_heads, split.last_units()};
    record.set("bnAxisStartIdx", start.head, core);
    record.set("sparseStartIdx", start.unit, core);
  }
}

std::vector<TensorDesc> outputs(const Problem& problem) {
  const Operands in = read_valid(problem, false);
  return {{in.dtype, {in.batch, in.q_seqlen, in.q_heads, in.head_dim}}};
}

}  // namespace

int64_t Head::weight_before(int64_t unit) const {
  if (first >= key_blocks) return unit * key_blocks;
  const Range ramp = Range{0, unit}.intersect({1 - first, key_blocks - first});
  const int64_t rising =
      ramp.empty() ? 0 : ramp.size() * (2 * first + ramp.begin + ramp.end - 1) / 2;
  return rising + greater(unit - greater(key_blocks - first, 0), 0) * key_blocks;
}

Head head_of(const Operands& in, int64_t sequence, bool every_row) {
  const int64_t keys = greater(in.kv_len(sequence), 0);
  const int64_t key_blocks = ceil_div(keys, kBlock);
  const auto mask = static_cast<uint8_t>(in.mask);
  int64_t rows = in.q_len(sequence);
  if (mask == kBottomRight && !every_row) rows = lesser(rows, keys);
  const int64_t diagonal = keys >= rows ? ceil_div(keys - rows, kBlock) : -((rows - keys) / kBlock);
  return {blocks_in(rows),
          mask == kTopLeft       ? 1
          : mask == kBottomRight ? 1 + diagonal
                                 : key_blocks,
          key_blocks};
}

Operands read_valid(const Problem& problem, bool must_run) {
  Operands in = read(problem);
  Mender mender(kChecks);
  mend_invalid(in, mender);
  if (must_run || mender.found_fault()) mend_beyond_kernel(in, mender);
  mender.finish();
  return in;
}

void with_restated_fields(
    const Operands& in,
    FunctionRef<void(std::initializer_list<std::pair<std::string_view, int64_t>>)> use) {
  use({{"batch", in.batch},
       {"qHeads", in.q_heads},
       {"kvHeads", in.kv_heads},
       {"groupSize", in.q_heads / in.kv_heads},
       {"qSeqlen", in.q_seqlen},
       {"kvSeqlen", in.kv_seqlen},
       {"embed", in.head_dim},
       {"attenMaskCompressMode", in.mask},
       {"isActualSeqLengthsNull", in.q_lens ? 0 : 1},
       {"isActualSeqLengthsKVNull", in.kv_lens ? 0 : 1},
       {"headNumRatio", in.q_heads / in.kv_heads},
       {"blockSize", in.block_size},
       {"blockTableDim2", in.max_blocks_per_batch},
       {"paBlockNumSum", in.num_blocks},
       {"attenMaskQSeqlen", in.q_seqlen},
       {"attenMaskKvSeqlen", in.kv_seqlen}});
}

}  // namespace tilery::ops::attention::vendor

namespace tilery::ascend {

detail::Rule attention_rule() {
  namespace own = ops::attention::vendor;
  Layout layout;
  layout
      .add(DType::int64,
           {"batch", "qHeads", "kvHeads", "groupSize", "qSeqlen", "kvSeqlen", "embed"})
      .add(DType::float32, {"scaleValue"})
      .add(DType::uint8,
           {"attenMaskCompressMode", "isActualSeqLengthsNull", "isActualSeqLengthsKVNull"})
      .add(DType::uint32,
           {"actualSeqLengthsSize", "actualSeqLengthsKVSize", "headNumRatio", "blockSize",
            "blockTableDim2", "paBlockNumSum", "attenMaskQSeqlen", "attenMaskKvSeqlen"})
      .add(DType::int32, {"coreNum"})
      .add(DType::int64,
           {"totalSize", "qSeqlenOuterSize", "splitFactorSize", "splitFactorTailSize"})
      .add(DType::uint32, {"bnAxisStartIdx"}, own::kMostCores + 1)
      .add(DType::int64, {"sparseStartIdx"}, own::kMostCores + 1);
  return {"attention", layout, own::tile, own::outputs, own::walk_record, {"Ascend950"}};
}

}  // namespace tilery::ascend
