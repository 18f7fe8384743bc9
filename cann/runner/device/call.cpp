#include "device/call.hpp"

#include <cstring>

#include "device/cache.hpp"
#include "device/numbers.hpp"
#include "device/races.hpp"
#include "device/traffic.hpp"
#include "device/ub.hpp"
#include "job.hpp"

namespace tilery::cann {
namespace {

uint8_t* address_in(const Operand& operand, int64_t offset) {
  return static_cast<uint8_t*>(const_cast<void*>(operand.address)) + offset;
}

// The part of an access that lies in its tensor, in bytes from the tensor's start.
struct Clipped {
  Region& tensor;
  int64_t begin;
  int64_t end;
  int64_t skipped;

  int64_t size() const { return end - begin; }
  uint8_t* address() const { return tensor.start + begin; }
};

Clipped clip(const char* call, const uint8_t* address, int64_t size, bool is_write) {
  Region* tensor = region_near(address);
  if (tensor == nullptr || tensor->role == Role::ub) {
    stop(Kind::out_of_range, "the address given to ", call,
         " is in no tensor; an optional one may be absent, or SetGlobalBuffer missing");
  }
  const int64_t begin = address - tensor->start;
  check_bounds(*tensor, begin, begin + size, call, is_write);
  const int64_t first = std::max<int64_t>(begin, 0);
  return {*tensor, first, std::max(first, std::min(begin + size, tensor->bytes)), first - begin};
}

// A kernel that combines into an output relies on its caller to clear it first.
void clear_unwritten(const Clipped& part, Site site) {
  for (int64_t i = part.begin; i < part.end && !part.tensor.written.empty(); ++i) {
    if (part.tensor.written[i] != 0) continue;
    part.tensor.start[i] = 0;
    if (part.tensor.is_combined) continue;
    part.tensor.is_combined = true;
    note(Kind::advice, site, "this copy combines into ", part.tensor.name,
         " before anything is written there, so the caller must clear it; here it starts as zeros");
  }
}

}  // namespace

void check_inside_ub(const char* call, const uint8_t* begin, int64_t size, bool is_write) {
  if (!reservation.holds(begin)) {
    stop(Kind::invalid, "a tensor given to ", call,
         " has no memory; an InitBuffer, Get or AllocTensor is missing");
  }
  // After an overflow, which has its own finding, the buffers go on past the chip's end.
  const int64_t limit = std::min(std::max(ub_capacity(), running->ub_peak), kUbRoomBytes);
  const int64_t offset = begin - running->ub;
  if (offset < 0 || size < 0 || size > limit - offset) {
    stop(Kind::out_of_range, "outside UB: ", call, is_write ? " writes " : " reads ", size,
         " bytes from byte ", offset, ", but UB has ", ub_capacity());
  }
}

Call::Call(const char* name, pipe_t unit) : name_(name), unit_(unit), site_(here()) {
  if (unit == PIPE_V && (settings.auto_sync || chip().arch == 3510)) barrier(PIPE_V);
  number_ = running->clocks.issue(unit);
}

void Call::check_aligned(const Operand& operand, Kind kind) const {
  const int64_t excess = reinterpret_cast<uintptr_t>(operand.address) % kBlockBytes;
  if (operand.is_scalar || excess == 0 || !reservation.holds(operand.address)) return;
  const uint8_t* start = address_in(operand, 0);
  note(kind, site_, "an operand of ", name_, " starts at ",
       describe_ub(start, start + operand.size, operand.size), ", which is ", excess,
       " bytes past a multiple of 32");
}

uint8_t* Call::touch_ub(const Operand& operand, int64_t offset, int64_t size,
                        const uint8_t* values) const {
  uint8_t* begin = address_in(operand, offset);
  if (size == 0) return begin;
  const bool is_write = values != nullptr;
  check_inside_ub(name_, begin, size, is_write);
  const uint8_t* own_end = begin + size;
  if (const auto own = buffer_at(operand.buffer); own != running->buffers.end()) {
    const Buffer& buffer = own->second;
    own_end = own->first + buffer.bytes;
    if (begin + size > own_end) {
      note(Kind::advice, site_, "running past a buffer: ", name_, is_write ? " writes " : " reads ",
           begin + size - own_end, " bytes beyond the ", buffer.bytes, " of ",
           buffer_made_at(buffer.site));
    }
    if (buffer.is_freed) {
      note(Kind::advice, site_, "a freed copy of ", buffer_made_at(buffer.site), " is ",
           is_write ? "written" : "read", " by ", name_);
    }
  }
  check_races({unit_,
               is_write,
               {begin, begin + size, own_end, number_, name_, site_},
               operand.size,
               values});
  return begin;
}

const uint8_t* Call::read_ub(const Operand& operand, int64_t offset, int64_t size) const {
  return touch_ub(operand, offset, size, nullptr);
}

void Call::write_ub(const Operand& operand, int64_t offset, std::span<const uint8_t> values) const {
  if (values.empty()) return;
  uint8_t* begin = touch_ub(operand, offset, std::ssize(values), values.data());
  std::memcpy(running->ub_before + (begin - running->ub), begin, values.size());
  std::memmove(begin, values.data(), values.size());
  if (unit_ == PIPE_V) running->load.vector_bytes += std::ssize(values);
}

void Call::read_gm(const Operand& operand, int64_t offset, std::span<uint8_t> values) const {
  if (values.empty()) return;
  const uint8_t* begin = address_in(operand, offset);
  if (offset_in_module(begin) >= 0 && offset_in_module(begin + values.size() - 1) >= 0) {
    std::memcpy(values.data(), begin, values.size());  // A constant table in the kernel's source.
    return;
  }
  const Clipped part = clip(name_, begin, std::ssize(values), false);
  running->load.bytes_in += std::ssize(values);
  if (part.size() < std::ssize(values)) std::ranges::fill(values, kPoison);
  if (part.size() == 0) return;
  const uint8_t* end = part.address() + part.size();
  check_copy_against_cache(part.tensor, part.address(), end, site_);
  check_races({unit_, false, {part.address(), end, end, number_, name_, site_}});
  record_traffic(part.tensor, part.begin, part.end, Touch::read, site_);
  std::memcpy(&values[part.skipped], part.address(), part.size());
}

void Call::write_gm(const Operand& operand, int64_t offset, std::span<const uint8_t> values) const {
  if (values.empty()) return;
  const Clipped part = clip(name_, address_in(operand, offset), std::ssize(values), true);
  running->load.bytes_out += std::ssize(values);
  if (part.size() == 0) return;
  const uint8_t* source = &values[part.skipped];
  const uint8_t* end = part.address() + part.size();
  const bool is_atomic = running->atomic != Atomic::none;
  const bool changes = is_atomic || std::memcmp(part.address(), source, part.size()) != 0;
  check_copy_against_cache(part.tensor, part.address(), end, site_);
  check_races({unit_, true, {part.address(), end, end, number_, name_, site_, is_atomic, changes}});
  if (is_atomic) {
    clear_unwritten(part, site_);
    combine(running->atomic, running->atomic_type, part.address(), source, part.size());
  } else {
    std::memcpy(part.address(), source, part.size());
  }
  record_traffic(part.tensor, part.begin, part.end, is_atomic ? Touch::atomic : Touch::write,
                 site_);
}

}  // namespace tilery::cann
