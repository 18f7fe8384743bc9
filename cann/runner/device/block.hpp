// One start of the kernel, and all that it has to itself.
#pragma once

#include <deque>
#include <map>
#include <optional>

#include "device/clocks.hpp"
#include "device/history.hpp"
#include "device/memory.hpp"
#include "report.hpp"
#include "tilery_cann/device/runner.hpp"

namespace tilery::cann {

// A block that overflows UB runs on in this much memory, so that its whole need is seen.
constexpr int64_t kUbRoomBytes = 2 << 20;

// One copy of a queue, or a TBuf.
struct Buffer {
  int64_t bytes = 0;
  Site site{};
  bool is_freed = false;
};

struct LedgerLine {
  Site site;
  int64_t copies;
  int64_t bytes;
};

struct Pipe {
  int64_t top = 0;
  int64_t copies = 0;
  std::vector<LedgerLine> ledger;
  std::vector<int32_t> queues;
};

// A set whose wait has yet to come. A queue holds the id in between.
struct Handover {
  AscendC::HardEvent event;
  int32_t id;
  Clock clock;
};

struct Queue {
  enum class State : uint8_t { free, held, queued };
  struct Copy {
    uint8_t* start;
    State state = State::free;
    std::vector<Handover> handovers{};
  };

  Route route;
  int32_t depth;
  Site site;
  std::vector<Copy> copies{};
  std::deque<size_t> line{};
  size_t next = 0;
};

struct Flag {
  enum class Holder : uint8_t { nobody, author, queue };

  Holder holder = Holder::nobody;
  std::deque<std::pair<Clock, Site>> sets{};
  std::deque<Site> early_waits{};
};

struct Load {
  int64_t bytes_in = 0;
  int64_t bytes_out = 0;
  int64_t vector_bytes = 0;
  int64_t scalar_accesses = 0;
};

// The last scalar access that waited for the other units. The next often need not look again.
struct ScalarWait {
  const uint8_t* begin = nullptr;
  const uint8_t* end = nullptr;
  int64_t calls = -1;
  bool is_write = false;
};

struct Block {
  int64_t index = 0;
  int64_t meetings = 0;  // The calls of SyncAll that it has come through.
  uint8_t* ub = nullptr;
  uint8_t* ub_before = nullptr;  // What each byte held before its latest write.

  std::map<void*, Pipe> pipes;
  void* latest_pipe = nullptr;
  std::map<const uint8_t*, Buffer> buffers;
  std::deque<Queue> queues;
  int64_t ub_peak = 0;
  std::vector<LedgerLine> peak_ledger;

  Clocks clocks;
  std::map<std::pair<AscendC::HardEvent, int32_t>, Flag> flags;
  History reads[PIPE_MTE3 + 1];
  History writes[PIPE_MTE3 + 1];
  bool checks_races = true;
  ScalarWait scalar_wait;

  Mask mask = 128;
  bool mask_counts = false;
  Atomic atomic = Atomic::none;
  Operand atomic_type;
  std::array<Loop, 2> copy_loops[2];  // Out of UB and into it; the inner loop first.
  float cast_scale = 1;
  double latest_sum = 0;

  Load load;
};

struct Settings {
  bool auto_sync = true;
  int64_t allowance_bytes = kBlockBytes;
};

extern Settings settings;

// The block that is running. It is null while the kernel's static objects are made.
extern Block* running;

// Ends the running block, after a fault that it cannot go on from.
[[noreturn]] void abandon_block();

template <class... Parts>
[[noreturn]] void stop(Kind kind, const Parts&... message) {
  note(kind, here(), message...);
  abandon_block();
}

// Lets the other blocks run, for one that is waiting on main memory.
void yield_block();

}  // namespace tilery::cann
