#include "device/ub.hpp"

#include "job.hpp"

namespace tilery::cann {
namespace {

constexpr int64_t kMaxCopies = 64;

int64_t top_of_pipes() {
  int64_t top = 0;
  for (const auto& [address, pipe] : running->pipes) top = std::max(top, pipe.top);
  return top;
}

void check_room(const Pipe& pipe, Site site, int64_t before) {
  if (pipe.top > ub_capacity() && before <= ub_capacity()) {
    const LedgerLine& line = pipe.ledger.back();
    note(Kind::overflow, site, "UB is exhausted: ", buffer_made_at(site), " takes ", line.copies,
         " x ", line.bytes, " bytes, which makes ", pipe.top, ", but the chip has ", ub_capacity());
  } else if (pipe.top > chip().ub_bytes && pipe.top <= ub_capacity()) {
    note(Kind::advice, site, "the buffers take ", pipe.top,
         " bytes of UB, but the host is told of only ", chip().ub_bytes);
  }
  if (pipe.copies > kMaxCopies) {
    note(Kind::invalid, site, "the pipe now has ", pipe.copies, " copies, but may have 64");
  }
}

}  // namespace

int64_t ub_capacity() { return chip().ub_bytes + chip().held_back_bytes(); }

int64_t free_scratch_bytes() {
  return chip().ub_bytes + chip().held_back_bytes() / 2 - top_of_pipes();
}

uint8_t* allocate_ub(void* pipe_object, AscendC::TPosition position, int64_t copies,
                     int64_t bytes) {
  if (position < AscendC::TPosition::VECIN) refuse("the cube unit (a buffer in L1 or L0)");
  const Site site = here();
  if (bytes == 0) {
    note(Kind::advice, site, "InitBuffer gives ", buffer_made_at(site),
         " no bytes, but the size must be positive");
  }
  bytes = round_up(bytes, kBlockBytes);
  Pipe& pipe = running->pipes[pipe_object];
  const int64_t before = pipe.top;
  pipe.top += copies * bytes;
  pipe.copies += copies;
  pipe.ledger.push_back({site, copies, bytes});
  if (pipe.top > running->ub_peak) {
    running->ub_peak = pipe.top;
    running->peak_ledger = pipe.ledger;
  }
  check_room(pipe, site, before);
  if (pipe.top > kUbRoomBytes) abandon_block();

  uint8_t* start = running->ub + before;
  auto& buffers = running->buffers;
  buffers.erase(buffers.lower_bound(start), buffers.lower_bound(start + copies * bytes));
  for (int64_t i = 0; i < copies; ++i) buffers[start + i * bytes] = {bytes, site};
  running->scalar_wait = {};
  return start;
}

uint8_t* make_buffer(void* pipe, AscendC::TPosition position, int64_t bytes) {
  return allocate_ub(pipe, position, 1, bytes);
}

uint8_t* ub_address(int64_t offset) { return running->ub + offset; }

uint8_t* scratch_region(const char* call, int64_t least_bytes, uint32_t* bytes) {
  const int64_t left = std::max<int64_t>(free_scratch_bytes(), 0);
  if (left < least_bytes) {
    note(Kind::overflow, here(), "UB is exhausted: ", call, " needs at least ",
         round_up(least_bytes, kBlockBytes), " bytes of scratch above the last buffer, but ", left,
         " are left");
  }
  if (bytes != nullptr) *bytes = left;
  return running->ub + top_of_pipes();
}

void open_pipe(void* pipe) {
  if (running != nullptr) running->latest_pipe = pipe;
}

void reset_pipe(void* pipe) {
  for (const int32_t queue : running->pipes[pipe].queues) queue_release_events(queue);
  running->pipes.erase(pipe);
  if (top_of_pipes() == 0) running->buffers.clear();
}

void close_pipe(void* pipe) {
  if (running == nullptr) return;
  reset_pipe(pipe);
  running->clocks.end_all();
  for (auto& [key, flag] : running->flags) flag.holder = Flag::Holder::nobody;
}

void* latest_pipe() {
  // A pipe that is a static object was made before any block ran.
  const bool is_static = running->latest_pipe == nullptr && !running->pipes.empty();
  return is_static ? running->pipes.begin()->first : running->latest_pipe;
}

std::map<const uint8_t*, Buffer>::iterator buffer_at(const void* address) {
  const auto* byte = static_cast<const uint8_t*>(address);
  auto& buffers = running->buffers;
  auto found = buffers.upper_bound(byte);
  if (found == buffers.begin()) return buffers.end();
  --found;
  return byte < found->first + found->second.bytes ? found : buffers.end();
}

std::string describe_ub(const uint8_t* begin, const uint8_t* end, int64_t element_size) {
  const auto buffer = buffer_at(begin);
  if (buffer == running->buffers.end()) {
    return concat("bytes ", begin - running->ub, ":", end - running->ub, " of UB");
  }
  return concat(buffer_made_at(buffer->second.site), "[", (begin - buffer->first) / element_size,
                ":", divide_up(end - buffer->first, element_size), "]");
}

}  // namespace tilery::cann
