// Sums, maxima and minima. Sums are exact to a double, and rounded once.
#include <cmath>
#include <cstring>

#include "device/numbers.hpp"
#include "device/runs.hpp"

namespace tilery::cann {
namespace {

struct Reduction {
  Op op;
  double value = 0;
  int64_t index = -1;

  void take(std::span<const double> values, int64_t first_index) {
    for (int64_t i = 0; i < std::ssize(values); ++i) {
      const double x = values[i];
      if (op == Op::Add) {
        value += x;
      } else if (index < 0 || (op == Op::Max ? x > value : x < value) ||
                 (std::isnan(x) && !std::isnan(value))) {
        value = x;
        index = first_index + i;
      }
    }
  }

  // An index is an integer of the value's size, unless it stands alone.
  Bytes as(const Operand& type, AscendC::ReduceOrder order) const {
    using enum AscendC::ReduceOrder;
    const auto* place = reinterpret_cast<const uint8_t*>(&index);
    if (order == ORDER_ONLY_INDEX) return {place, place + sizeof(uint32_t)};
    Bytes bytes = narrow(type, std::vector{value});
    if (order != ORDER_ONLY_VALUE) {
      bytes.insert(order == ORDER_VALUE_INDEX ? bytes.end() : bytes.begin(), place,
                   place + type.size);
    }
    return bytes;
  }
};

std::vector<double> read_run(const Call& call, const Operand& src, Strides strides,
                             const Run& run) {
  return read_numbers<double>(call, src, run.offset_in(src, strides), run.count);
}

}  // namespace

void reduce(const char* name, Op op, const Operand& dst, const Operand& src, const Operand& scratch,
            bool with_index, const Extent& extent) {
  const Call call(name, PIPE_V);
  call.check_aligned(dst, Kind::advice);  // Shipped kernels put one result after another.
  call.check_aligned(src);
  call.check_aligned(scratch);
  Reduction all{op};
  int64_t count = 0;
  for (const Run& run : runs_of(call, extent, src.size)) {
    all.take(read_run(call, src, extent.a, run), run.index);
    count = run.index + run.count;
  }
  call.write_ub(scratch, 0, Bytes(divide_up(count * src.size, kRepeatBytes) * src.size, kPoison));
  using enum AscendC::ReduceOrder;
  call.write_ub(dst, 0, all.as(dst, with_index ? ORDER_VALUE_INDEX : ORDER_ONLY_VALUE));
  if (op == Op::Add) running->latest_sum = all.value;
  running->clocks.order(PIPE_V, PIPE_S);
}

void reduce_groups(const char* name, Op op, Group group, const Operand& dst, const Operand& src,
                   const Extent& extent, AscendC::ReduceOrder order) {
  const Call call(name, PIPE_V);
  call.check_aligned(dst, Kind::advice);
  call.check_aligned(src);
  const int64_t per_repeat = kRepeatBytes / src.size;
  const int64_t per_group = group == Group::pair    ? 2
                            : group == Group::block ? kBlockBytes / src.size
                                                    : per_repeat;
  std::map<std::pair<int64_t, int64_t>, Reduction> groups;  // By repeat, and place in it.
  for (const Run& run : runs_of(call, extent, src.size)) {
    const std::vector<double> values = read_run(call, src, extent.a, run);
    for (int64_t i = 0; i < run.count;) {
      const int64_t element = run.element + i;
      const int64_t count = std::min(per_group - element % per_group, run.count - i);
      const auto own = groups.try_emplace({run.repeat, element / per_group}, Reduction{op}).first;
      own->second.take(std::span(values).subspan(i, count), element);
      i += count;
    }
  }
  for (const auto& [place, reduction] : groups) {
    const int64_t element = place.first * extent.dst.repeat * per_repeat / per_group + place.second;
    const Bytes result = reduction.as(dst, order);
    call.write_ub(dst, element * std::ssize(result), result);
  }
}

double latest_sum() { return running->latest_sum; }

void reduce_rows(const char* name, Op op, const Operand& dst, const Operand& src, const Rows& shape,
                 bool keeps_rows) {
  const Call call(name, PIPE_V);
  call.check_aligned(dst, Kind::advice);
  call.check_aligned(src);
  if (std::string_view(name) == "Sum" && shape.rows > 1 &&
      shape.pitch * src.size % kBlockBytes != 0) {
    note(Kind::misaligned, call.site(), "the rows of Sum are ", shape.pitch * src.size,
         " bytes apart, which is not a multiple of 32");
  }
  if (runs_of(call, {shape.rows * shape.columns}, src.size).empty()) return;
  std::vector<Reduction> reductions(keeps_rows ? shape.rows : shape.columns, {op});
  for (int64_t row = 0; row < shape.rows; ++row) {
    const auto values =
        read_numbers<double>(call, src, row * shape.pitch * src.size, shape.columns);
    for (int64_t i = 0; i < shape.columns; ++i)
      reductions[keeps_rows ? row : i].take(std::span(&values[i], 1), 0);
  }
  std::vector<double> results;
  for (const Reduction& reduction : reductions) results.push_back(reduction.value);
  call.write_ub(dst, 0, narrow(dst, results));
}

}  // namespace tilery::cann
