// The vendor's FeedsRepeat shares out *input* rows. With fewer rows than cores, each row has a
// group of cores, which share its copies.
#include <numeric>

#include "ascend/rule.hpp"
#include "base/elements.hpp"
#include "ops/feeds_repeat/problem.hpp"
#include "plan/memory_use.hpp"
#include "plan/split.hpp"
#include "target/catalogue.hpp"

namespace tilery::ops::feeds_repeat::vendor {
namespace {

using namespace ascend;

constexpr int64_t kFixedBytes = 128;
constexpr int64_t kOverrunBytes = 224;  // One conversion writes this far past the last buffer.
constexpr int64_t kMostElements = int64_t{1} << 56;

struct Operands {
  Integers shape;
  std::string dtype;
  Integers counts_shape;
  std::string counts_dtype;
  int64_t output_size;
  std::optional<Integers> repeats;

  int64_t rows() const { return shape[0]; }
  int64_t row_elements() const { return element_count(std::span(shape).subspan(1)); }
  // These three are 0 for a dtype that has no kernel.
  int64_t dtype_key() const {
    return dtype == "float32" ? 1 : dtype == "float16" ? 2 : dtype == "bfloat16" ? 3 : 0;
  }
  int64_t element_bytes() const { return dtype_key() == 0 ? 0 : dtype_key() == 1 ? 4 : 2; }
  int64_t count_bytes() const {
    return counts_dtype == "int32" ? 4 : counts_dtype == "int64" ? 8 : 0;
  }
  int64_t key() const { return dtype_key() + (count_bytes() == 8 ? 100 : 0); }
};

Operands read(const Problem& problem) {
  const Reader reader(kChecks, problem,
                      {"feeds_shape", "feeds_dtype", "repeat_times_shape", "repeat_times_dtype",
                       "output_feeds_size", "repeats"});
  const auto shape = reader.get<Integers>("feeds_shape");
  return {shape,
          reader.get<std::string>("feeds_dtype", "float16"),
          reader.get("repeat_times_shape", Integers{shape.empty() ? 1 : shape[0]}),
          reader.get<std::string>("repeat_times_dtype", "int32"),
          reader.get<int64_t>("output_feeds_size"),
          reader.find<Integers>("repeats")};
}

// What the kernel takes from the UB that its buffers leave, to add up the counts and to fill zeros.
int64_t scratch_bytes(int64_t rows) {
  return round_up(4 * greater(ceil_div(rows, 64), 1), kUbAlignBytes);
}

std::vector<Buffer> buffers(const Operands& in, int64_t counts, int64_t chunk_elements) {
  return {{"ub", "row chunk", saturating_product(chunk_elements, in.element_bytes()), 2},
          {"ub", "counts", round_up(counts * in.count_bytes(), kUbAlignBytes), 1},
          {"ub", "counts as floats", round_up(counts * 4, kUbAlignBytes), 1},
          {"ub", "sums", kFixedBytes, 1}};
}

int64_t aligned_counts(const Operands& in, int64_t rows) {
  return round_up(rows * in.count_bytes(), kUbAlignBytes) / in.count_bytes();
}

int64_t room_for_each_chunk(int64_t used, const Target& target) {
  return round_down(greater(target.bytes_of("ub") - used, 0) / 2, kUbAlignBytes);
}

// The rule sets aside four times the counts, which is more than the kernel needs.
int64_t rule_chunk_bytes(int64_t count_bytes, const Target& target) {
  return room_for_each_chunk(4 * count_bytes + kFixedBytes, target);
}

int64_t repaired_chunk_bytes(const Operands& in, int64_t rows, const Target& target) {
  const int64_t used = bytes_needed(buffers(in, aligned_counts(in, rows), 0), "ub", target);
  return room_for_each_chunk(used + greater(scratch_bytes(rows), kOverrunBytes), target);
}

void change_rows(Operands& in, int64_t rows, Mender& mender) {
  Integers shape = in.shape;
  shape[0] = rows;
  if (shape != in.shape) mender.change("feeds_shape", in.shape, shape);
  mender.change("repeat_times_shape", in.counts_shape, {rows});
}

void mend_invalid(Operands& in, Mender& mender) {
  mender.list("feeds_shape", in.shape, std::max<size_t>(in.shape.size(), 1), 1, kMostElements);
  if (mender.breaks(in.rows() <= kInt32Max && in.row_elements() <= kMostElements, "feeds_shape is ",
                    in.shape, ", but must have fewer than 2^31 rows of at most 2^56 elements")) {
    mender.change("feeds_shape", in.shape,
                  {lesser(in.rows(), kInt32Max), lesser(in.row_elements(), kMostElements)});
  }
  if (mender.breaks(in.counts_shape == Integers{in.rows()}, "repeat_times_shape is ",
                    in.counts_shape, ", but must be [", in.rows(), "], a count for each row")) {
    change_rows(in, in.rows(), mender);
  }
  mender.one_of("feeds_dtype", in.dtype, {"float32", "float16", "bfloat16"});
  mender.one_of("repeat_times_dtype", in.counts_dtype, {"int32", "int64"});
  mender.in_range("output_feeds_size", in.output_size, 0, kMostElements);
  if (!in.repeats) return;
  int64_t total = 0;
  for (const int64_t count : *in.repeats)
    total = count < 0 ? kInt64Max : saturating_add(total, count);
  if (mender.breaks(std::ssize(*in.repeats) == in.rows() && total <= in.output_size,
                    "repeats must be ", in.rows(),
                    " counts, none negative, that add up to at most ", in.output_size)) {
    mender.remove("repeats");
  }
}

void mend_untileable(Operands& in, const Target& target, Mender& mender) {
  require_cores(kChecks, target, CoreKind::vector);
  const auto fits = [&](int64_t rows) {
    return rule_chunk_bytes(aligned_counts(in, rows) * in.count_bytes(), target) > 0 ||
           repaired_chunk_bytes(in, rows, target) > 0;
  };
  if (fits(in.rows())) return;
  kChecks.require(fits(1), "target '", target.name, "' has ", target.bytes_of("ub"),
                  " bytes of UB, but no problem tiles in less than 320");
  mender.breaks(false, "the kernel keeps all ", in.rows(),
                " counts in UB, twice, which leaves no room for data in the ",
                target.bytes_of("ub"), " bytes of target '", target.name, "'");
  change_rows(in, largest_where(in.rows(), fits), mender);
  if (in.repeats) mender.remove("repeats");
}

Operands read_valid(const Problem& problem, const Target* target, bool must_tile) {
  return require_valid(kChecks, read(problem), target, must_tile, mend_invalid, mend_untileable);
}

// The rule notices most faults, leaves the fields concerned at 0, and reports success.
void tile(const Problem& problem, const Target& target, bool repair, Record& record) {
  Operands in = read(problem);
  const bool undefined = in.shape.empty() || in.counts_shape.empty() || in.rows() > kInt32Max ||
                         *std::min_element(in.shape.begin(), in.shape.end()) < 0 ||
                         in.row_elements() > kMostElements ||
                         (target.vector_cores == 0 && in.rows() > 0);
  if (repair || undefined) in = read_valid(problem, &target, true);
  const int64_t rows = in.rows();
  const int64_t cores = record.block_dim = target.vector_cores;
  record.tiling_key = in.key();
  record.workspace_bytes = 16 << 20;
  assign(record, {{"empty_size", in.output_size}});

  int64_t count_bytes = 0;
  if (in.counts_shape[0] == rows && in.count_bytes() > 0) {
    count_bytes = aligned_counts(in, rows) * in.count_bytes();
    assign(record, {{"length", rows}, {"length_aligned", aligned_counts(in, rows)}});
  }
  int64_t room = rule_chunk_bytes(count_bytes, target);
  if (repair && room == 0) room = repaired_chunk_bytes(in, rows, target);
  if (room > 0 && in.element_bytes() > 0) {
    const int64_t row_bytes = round_up(in.row_elements() * in.element_bytes(), kUbAlignBytes);
    assign(record, {{"elem_row", in.row_elements()},
                    {"elem_per_loop", lesser(row_bytes, room) / in.element_bytes()}});
  }
  if (rows == 0) return;
  const int64_t groups = lesser(rows, cores);
  assign(record, {{"max_core_num", cores},
                  {"core_per_group", rows < cores ? cores / rows : 0},
                  {"core_moreover", rows < cores ? cores % rows : 0},
                  {"row_per_core", rows / groups},
                  {"row_left", rows % groups}});
}

std::vector<TensorDesc> outputs(const Problem& problem) {
  Operands in = read_valid(problem, nullptr, false);
  in.shape[0] = in.output_size;
  return {{in.dtype, in.shape}};
}

// Of each row in `rows`, one core writes part `member` of `group` of the copies.
struct Duty {
  Range rows;
  int64_t group = 1;
  int64_t member = 0;
};

Duty duty_of(const Walk& walk, int64_t core) {
  // Larger values are all as wrong, and would overflow.
  const auto field = [&](std::string_view name) { return clamp(walk[name], 0, kInt32Max); };
  if (walk["core_per_group"] == 0) {
    const int64_t first = core * field("row_per_core") + lesser(core, field("row_left"));
    return {{first, first + field("row_per_core") + (core < field("row_left") ? 1 : 0)}};
  }
  const int64_t small = lesser(greater(field("core_per_group"), 1), 2 * kMaxCores);
  const int64_t in_large_groups = field("core_moreover") * (small + 1);
  const bool large = core < in_large_groups;
  const int64_t group = large ? small + 1 : small;
  const int64_t place = large ? core : core - in_large_groups;
  const int64_t row = (large ? 0 : field("core_moreover")) + place / group;
  return {{row, row + 1}, group, place % group};
}

// Whatever the counts are, the cores' parts of each row's copies must add up to the whole.
void check_duties(const Operands& in, Walk& walk) {
  const int64_t small = clamp(walk["core_per_group"], 1, 2 * kMaxCores);
  const int64_t parts = walk["core_per_group"] == 0 ? 1 : small * (small + 1);
  walk.tiling().space =
      dense_space({{"input row"}, {concat("part (of ", parts, ")")}}, {in.rows(), parts});
  for (int64_t core = 0; core < walk.cores(); ++core) {
    const Duty duty = duty_of(walk, core);
    walk.add_tile(core, box_of({duty.rows, even_share(parts, duty.group, duty.member)}), 0);
  }
  walk.check();
}

// The same work as boxes of the output. Without counts, each row gets an equal number of copies.
void restate_as_output(const Operands& in, Walk& walk) {
  const int64_t width = in.row_elements();
  Integers before{0};
  if (in.repeats)
    std::partial_sum(in.repeats->begin(), in.repeats->end(), std::back_inserter(before));
  const auto copies_before = [&](int64_t row) {
    row = lesser(row, in.rows());
    return in.repeats ? before[row] : even_share(in.output_size, in.rows(), row).begin;
  };
  const auto add = [&](int64_t core, const Box& box) {
    walk.add_tile(core, box, volume(box, 2) * static_cast<double>(in.element_bytes()));
  };
  walk.tiling().space = space_of({in.rows(), width, in.output_size});
  walk.tiling().tiles.clear();

  const int64_t copied = copies_before(in.rows());
  const int64_t zeros = saturating_product(in.output_size - copied, width);
  const int64_t fillers = greater(walk["max_core_num"], 1);
  const auto zeros_before = [&](int64_t core) {
    const int64_t flat =
        core == 0 ? 0 : lesser(core, fillers) * (zeros / fillers) + zeros % fillers;
    return Point{copied + flat / width, flat % width};
  };
  for (int64_t core = 0; core < walk.cores(); ++core) {
    const Duty duty = duty_of(walk, core);
    const int64_t first = copies_before(duty.rows.begin);
    const Range own = even_share(copies_before(duty.rows.end) - first, duty.group, duty.member);
    add(core, box_of({{first + own.begin, first + own.end}, {0, width}}));
    for_each_box_between(zeros_before(core), zeros_before(core + 1), {in.output_size, width}, 2,
                         [&](const Box& box) { add(core, box); });
  }
}

void walk_record(const Problem& problem, Walk& walk) {
  const Operands in = read_valid(problem, &walk.target(), false);
  Problem own{{"rows", in.rows()},
              {"row_elements", in.row_elements()},
              {"output_size", in.output_size},
              {"dtype", in.dtype}};
  if (in.repeats) own.emplace("repeats", *in.repeats);
  walk.begin(kChecks.op(), std::move(own), CoreKind::vector, {});
  walk.expect_key({in.key()});
  walk.agree(
      {{"length", in.rows()}, {"elem_row", in.row_elements()}, {"empty_size", in.output_size}});
  for (const char* name : {"core_per_group", "core_moreover", "row_per_core", "row_left"}) {
    walk.expect(walk[name] >= 0, FindingKind::invalid, name, " is ", walk[name],
                ", but cannot be negative");
  }

  const int64_t fillers = walk["max_core_num"];
  const int64_t started = walk.record().block_dim;
  walk.expect(fillers == started, fillers > started ? FindingKind::gap : FindingKind::out_of_range,
              "the zero rows are divided among max_core_num = ", fillers, " cores, but ", started,
              " write them");
  const int64_t counts = walk["length_aligned"];
  const int64_t chunk = walk["elem_per_loop"];
  walk.expect(counts >= in.rows(), FindingKind::overflow, "length_aligned is ", counts,
              ", but the kernel loads ", in.rows(), " counts");
  walk.expect(chunk >= 1, FindingKind::invalid, "elem_per_loop is ", chunk,
              ", but the kernel divides by it");
  for (const auto& [name, size] :
       {std::pair{"length_aligned", in.count_bytes()}, {"elem_per_loop", in.element_bytes()}}) {
    walk.expect(walk[name] % (kUbAlignBytes / size) == 0, FindingKind::misaligned, name, " is ",
                walk[name], ", but UB transfers need a multiple of ", kUbAlignBytes / size);
  }
  walk.tiling().block = {1, greater(chunk, 0)};
  std::vector<Buffer>& used = walk.tiling().buffers = buffers(in, counts, greater(chunk, 0));
  const int64_t left = walk.target().bytes_of("ub") - bytes_needed(used, "ub", walk.target());
  used.push_back({"ub", "scratch", scratch_bytes(in.rows()), 1});
  if (left >= 0 && left < kOverrunBytes) {
    walk.advise("the kernel may write ", kOverrunBytes, " bytes past its last buffer, but only ",
                left, " bytes of UB follow it");
  }
  check_duties(in, walk);
  restate_as_output(in, walk);
  if (in.output_size > 1 << 24) {
    walk.advise(
        "the kernel adds up the counts in float32, so they must not add up to more than 2^24");
  }
}

}  // namespace
}  // namespace tilery::ops::feeds_repeat::vendor

namespace tilery::ascend {

detail::Rule feeds_repeat_rule() {
  namespace own = ops::feeds_repeat::vendor;
  Layout layout;
  layout.add(DType::uint32, {"length", "length_aligned"})
      .add(DType::int64, {"elem_row", "elem_per_loop", "max_core_num", "core_per_group",
                          "core_moreover", "empty_size", "row_per_core", "row_left"});
  return {"feeds_repeat", layout,           own::tile,
          own::outputs,   own::walk_record, {"Ascend910B", "Ascend910_93", "Ascend950"}};
}

}  // namespace tilery::ascend
