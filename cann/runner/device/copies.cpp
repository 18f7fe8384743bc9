// Copies between main memory and UB, and within UB.
#include <cstring>
#include <utility>

#include "device/numbers.hpp"
#include "device/traffic.hpp"
#include "device/ub.hpp"

namespace tilery::cann {
namespace {

constexpr int64_t kMaxRuns = 4095;
constexpr int64_t kMaxRunBytes = 2'097'151;

bool is_in_ub(const Operand& operand) {
  const Region* region = region_near(operand.address);
  return operand.buffer != nullptr || (region != nullptr && region->role == Role::ub);
}

// False if there is nothing to copy.
bool check_runs(const Call& call, const Runs& runs) {
  if (runs.count > kMaxRuns || runs.bytes > kMaxRunBytes) {
    stop(Kind::invalid, "too much for one copy: ", call.name(), " is given ", runs.count,
         " runs of ", runs.bytes, " bytes, but takes at most 4095 runs of 2097151");
  }
  if (runs.count == 0 || runs.bytes == 0) {
    note(Kind::advice, call.site(), "nothing is copied: ", call.name(), " is given ", runs.count,
         " runs of ", runs.bytes, " bytes");
  }
  return runs.count > 0 && runs.bytes > 0;
}

// Calls `copy` with the offsets in the source and the destination of each turn of the loops.
template <class Copy>
void each_turn(std::span<const Loop> loops, const Copy& copy) {
  int64_t from = 0;
  int64_t to = 0;
  std::vector<uint64_t> turns(loops.size());
  if (std::ranges::count(loops, 0, &Loop::count) > 0) return;
  for (size_t axis = 0; axis < loops.size();) {
    copy(from, to);
    for (axis = 0; axis < loops.size(); ++axis) {
      const bool wraps = ++turns[axis] == loops[axis].count;
      const uint64_t steps = wraps ? 1 - std::exchange(turns[axis], 0) : 1;
      from += static_cast<int64_t>(steps * loops[axis].src_stride_bytes);
      to += static_cast<int64_t>(steps * loops[axis].dst_stride_bytes);
      if (!wraps) break;
    }
  }
}

}  // namespace

void copy_runs(const Operand& dst, const Operand& src, const Runs& runs) {
  const bool to_ub = is_in_ub(dst);
  const bool from_ub = is_in_ub(src);
  const Call call("DataCopy", !from_ub ? PIPE_MTE2 : to_ub ? PIPE_V : PIPE_MTE3);
  if (!check_runs(call, runs)) return;
  if (to_ub) call.check_aligned(dst);
  if (from_ub) call.check_aligned(src);
  Bytes bytes(runs.bytes);
  for (int64_t i = 0; i < runs.count; ++i) {
    const int64_t from = i * (runs.bytes + runs.src_gap_bytes);
    const int64_t to = i * (runs.bytes + runs.dst_gap_bytes);
    if (from_ub) std::memcpy(bytes.data(), call.read_ub(src, from, runs.bytes), runs.bytes);
    if (!from_ub) call.read_gm(src, from, bytes);
    to_ub || !from_ub ? call.write_ub(dst, to, bytes) : call.write_gm(dst, to, bytes);
  }
}

void copy_count(const Operand& dst, const Operand& src, uint32_t count) {
  const int64_t bytes = int64_t{count} * src.size;
  const int64_t moved = bytes / kBlockBytes * kBlockBytes;
  if (moved < bytes) {
    note(Kind::advice, here(), "DataCopy moves whole blocks of 32 bytes, so only ",
         moved / src.size, " of these ", count, " elements; DataCopyPad moves any number");
  }
  if (moved > 0) copy_runs(dst, src, {1, moved, 0, 0});
  if (moved == 0 && bytes > 0) record_empty_copy(dst.address, here());
}

void copy_in_padded(const Operand& dst, const Operand& src, const Runs& runs, const Padding& pad) {
  const Call call("DataCopyPad", PIPE_MTE2);
  if (!check_runs(call, runs)) return;
  call.check_aligned(dst);
  const int64_t left = pad.left * dst.size;
  const int64_t right = pad.right * dst.size;
  if (left > kBlockBytes || right > kBlockBytes) {
    note(Kind::invalid, call.site(), "DataCopyPad pads by ", left, " and ", right,
         " bytes, but each side may have at most 32");
  }
  const int64_t joined = runs.is_compact ? runs.count : 1;  // Runs that share their padding.
  const int64_t filled = joined * runs.bytes;
  const int64_t pitch = round_up(left + filled + right, kBlockBytes);
  check_inside_ub(call.name(), static_cast<const uint8_t*>(dst.address), pitch, true);
  Bytes bytes = pad.is_given ? repeated(pad.value, dst.size, pitch) : Bytes(pitch, kPoison);
  each_turn(running->copy_loops[1], [&](int64_t from, int64_t to) {
    for (int64_t i = 0; i < runs.count; ++i) {
      call.read_gm(src, from + i * (runs.bytes + runs.src_gap_bytes),
                   std::span(bytes).subspan(left + i % joined * runs.bytes, runs.bytes));
      if ((i + 1) % joined != 0) continue;
      if (left + right == 0) {
        for (int64_t j = filled; j < pitch; ++j) bytes[j] = bytes[j % dst.size];
      }
      call.write_ub(dst, to + i / joined * (pitch + runs.dst_gap_bytes), bytes);
    }
  });
}

void copy_out_exactly(const Operand& dst, const Operand& src, const Runs& runs) {
  const Call call("DataCopyPad", PIPE_MTE3);
  if (!check_runs(call, runs)) return;
  call.check_aligned(src);
  const int64_t pitch =
      runs.is_compact ? runs.bytes : round_up(runs.bytes, kBlockBytes) + runs.src_gap_bytes;
  each_turn(running->copy_loops[0], [&](int64_t from, int64_t to) {
    for (int64_t i = 0; i < runs.count; ++i) {
      call.write_gm(dst, to + i * (runs.bytes + runs.dst_gap_bytes),
                    std::span(call.read_ub(src, from + i * pitch, runs.bytes), runs.bytes));
    }
  });
}

void copy_in_strided(const Operand& dst, const Operand& src, const Loop* loops, int32_t rank) {
  const Call call("DataCopy", PIPE_MTE2);
  std::vector<Loop> outer(loops, loops + rank);
  const auto size = static_cast<uint64_t>(src.size);
  const bool is_dense = outer[0].src_stride_bytes == size && outer[0].dst_stride_bytes == size;
  const int64_t run_bytes = src.size * (is_dense ? std::exchange(outer[0].count, 1) : 1);
  check_inside_ub(call.name(), static_cast<const uint8_t*>(dst.address), run_bytes, true);
  Bytes bytes(run_bytes);
  each_turn(outer, [&](int64_t from, int64_t to) {
    call.read_gm(src, from, bytes);
    call.write_ub(dst, to, bytes);
  });
}

void set_copy_loops(bool into_ub, const Loop& inner, const Loop& outer) {
  running->copy_loops[into_ub ? 1 : 0] = {inner, outer};
}

void add_atomically(void* address, const Operand& value) {
  auto* own = static_cast<uint8_t*>(const_cast<void*>(value.address));
  const Bytes addend(own, own + value.size);
  const Atomic usual = std::exchange(running->atomic, Atomic::add);
  const Operand usual_type = std::exchange(running->atomic_type, value);
  const Call call("AtomicAdd", PIPE_S);
  if (const Region* tensor = region_near(address);
      tensor != nullptr && tensor->holds(address, value.size)) {
    std::memcpy(own, address, value.size);
  }
  call.write_gm({address, nullptr, value.size}, 0, addend);
  set_atomic(usual, usual_type);
}

void set_atomic(Atomic how, const Operand& example) {
  running->atomic = how;
  running->atomic_type = example;
}

void fill_global(const Operand& dst, int64_t count, const Operand& value, bool ends_in_barrier) {
  constexpr int64_t kMaxStagedBytes = 8160;
  const char* name = ends_in_barrier ? "InitGlobalMemory" : "InitOutput";
  uint32_t room = 0;
  const uint8_t* start = scratch_region(name, kBlockBytes, &room);
  const int64_t bytes = count * dst.size;
  if (room < kBlockBytes) abandon_block();
  if (bytes == 0) return;
  const Operand scratch{start, start, dst.size};
  const int64_t staged = std::min({round_up(bytes, kBlockBytes), int64_t{room}, kMaxStagedBytes});
  Call(name, PIPE_V).write_ub(scratch, 0, repeated(value.address, value.size, staged));
  running->clocks.order(PIPE_V, PIPE_MTE3);
  const Call call(name, PIPE_MTE3);
  const uint8_t* values = call.read_ub(scratch, 0, staged);
  for (int64_t done = 0; done < bytes; done += staged) {
    call.write_gm(dst, done, std::span(values, std::min(staged, bytes - done)));
  }
  if (ends_in_barrier) barrier(PIPE_MTE3);
}

}  // namespace tilery::cann
