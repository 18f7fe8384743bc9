// Vector calls that move elements about, or number them.
#include <cstring>

#include "device/numbers.hpp"
#include "device/runs.hpp"

namespace tilery::cann {
namespace {

bool pattern_keeps(int32_t pattern, int64_t position) {
  if (pattern <= 2) return position % 2 == pattern - 1;
  return pattern == 7 || position % 4 == pattern - 3;
}

void append(Bytes& bytes, const uint8_t* more, int64_t size) {
  bytes.insert(bytes.end(), more, more + size);
}

}  // namespace

void count_up(const char* name, const Operand& dst, const Operand& first, const Operand& step,
              int64_t count) {
  const Call call(name, PIPE_V);
  call.check_aligned(dst);
  for (const Run& run : runs_of(call, {count}, dst.size)) {
    auto values = read_numbers<long double>(call, first, 0, run.count);
    const long double gap = read_numbers<long double>(call, step, 0, 1)[0];
    for (int64_t i = 0; i < run.count; ++i) values[i] += i * gap;
    const auto wholes = [&] { return std::vector<int64_t>(values.begin(), values.end()); };
    call.write_ub(dst, 0, is_float(dst) ? narrow(dst, values) : narrow(dst, wholes()));
  }
  if (std::string_view(name) == "ArithProgression") running->clocks.order(PIPE_V, PIPE_S);
}

void gather(const Operand& dst, const Operand& src, const Operand& offsets, uint32_t base,
            const Extent& extent) {
  const Call call("Gather", PIPE_V);
  for (const Run& run : runs_of(call, extent, dst.size)) {
    for (const Operand* operand : {&dst, &src, &offsets}) call.check_aligned(*operand);
    Bytes values;
    for (const int64_t offset : read_numbers<int64_t>(call, offsets, 0, run.count)) {
      const auto place = static_cast<int32_t>(base + offset);  // Addresses in UB have 32 bits.
      append(values, call.read_ub(src, place, src.size), src.size);
    }
    call.write_ub(dst, 0, values);
  }
}

uint64_t compact(const Operand& dst, const Operand& src, const Selection& selection,
                 int64_t per_repeat, int32_t repeats, Strides strides) {
  const Call call("GatherMask", PIPE_V);
  for (const Operand* operand : {&dst, &src, &selection.bits}) call.check_aligned(*operand);
  const int64_t longest = strides.block == 1 ? per_repeat : kBlockBytes / src.size;
  Bytes kept;
  for (int64_t repeat = 0; repeat < repeats; ++repeat) {
    const uint8_t* bits = nullptr;
    if (selection.bits.size > 0) {
      const int64_t offset = repeat * selection.bits_repeat_stride * kBlockBytes;
      bits = call.read_ub(selection.bits, offset, divide_up(per_repeat, 8));
    }
    for (int64_t first = 0; first < per_repeat; first += longest) {
      const Run run{repeat, first, std::min(longest, per_repeat - first)};
      const uint8_t* values = call.read_ub(src, run.offset_in(src, strides), run.count * src.size);
      for (int64_t i = first; i < first + run.count; ++i) {
        const bool keeps =
            bits != nullptr ? (bits[i / 8] >> i % 8 & 1) != 0 : pattern_keeps(selection.pattern, i);
        if (keeps) append(kept, values + (i - first) * src.size, src.size);
      }
    }
  }
  call.write_ub(dst, 0, kept);
  running->clocks.order(PIPE_V, PIPE_S);
  return kept.size() / dst.size;
}

void fill_blocks(const Operand& dst, const Operand& src, int32_t repeats, Strides strides) {
  const Call call("Brcb", PIPE_V);
  call.check_aligned(dst);
  call.check_aligned(src);
  for (int64_t repeat = 0; repeat < repeats; ++repeat) {
    Bytes values;
    append(values, call.read_ub(src, repeat * 8 * src.size, 8 * src.size), 8 * src.size);
    for (int64_t block = 0; block < 8; ++block) {
      call.write_ub(dst, (repeat * strides.repeat + block * strides.block) * kBlockBytes,
                    repeated(&values[block * src.size], src.size, kBlockBytes));
    }
  }
}

// Each column of the source's blocks has 16 elements. They fill half a block, one, or two.
void transpose(const char* name, const BlockList& dst, const BlockList& src, int32_t repeats) {
  constexpr int64_t kBlocks = 16;
  const Call call(name, PIPE_V);
  const int64_t size = src.blocks[0].size;
  const int64_t used = std::min(kBlocks * size, kBlockBytes);
  const auto offset_in = [&](const BlockList& list, int64_t repeat) {
    return repeat * list.repeat_stride * kBlockBytes +
           (list.uses_high_half ? kBlockBytes - used : 0);
  };
  for (int64_t repeat = 0; repeat < repeats; ++repeat) {
    Bytes columns(kBlocks * used);
    for (int64_t row = 0; row < kBlocks; ++row) {
      call.check_aligned(src.blocks[row]);
      const uint8_t* values = call.read_ub(src.blocks[row], offset_in(src, repeat), used);
      for (int64_t column = 0; column < used / size; ++column) {
        std::memcpy(&columns[(column * kBlocks + row) * size], values + column * size, size);
      }
    }
    for (int64_t block = 0; block < kBlocks; ++block) {
      call.check_aligned(dst.blocks[block]);
      call.write_ub(dst.blocks[block], offset_in(dst, repeat),
                    std::span(columns).subspan(block * used, used));
    }
  }
}

void broadcast(const Operand& dst, const Operand& src, const uint32_t* dst_shape,
               const uint32_t* src_shape, int32_t rank) {
  const Call call("Broadcast", PIPE_V);
  call.check_aligned(dst);
  call.check_aligned(src);
  int64_t dst_count = 1;
  int64_t src_count = 1;
  for (int axis = 0; axis < rank; ++axis) {
    dst_count *= dst_shape[axis];
    src_count *= src_shape[axis];
  }
  if (runs_of(call, {dst_count}, dst.size).empty() || src_count == 0) return;
  const uint8_t* source = call.read_ub(src, 0, src_count * src.size);
  Bytes values;
  for (int64_t i = 0; i < dst_count; ++i) {
    int64_t place = 0;
    int64_t rest = i;
    int64_t pitch = 1;
    for (int axis = rank - 1; axis >= 0; rest /= dst_shape[axis], pitch *= src_shape[axis--]) {
      place += rest % dst_shape[axis] % src_shape[axis] * pitch;
    }
    append(values, source + place * src.size, src.size);
  }
  call.write_ub(dst, 0, values);
}

}  // namespace tilery::cann
