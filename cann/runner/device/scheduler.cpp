#include "device/scheduler.hpp"

#include <sys/mman.h>
#include <ucontext.h>

#include <cstring>
#include <list>

#include "device/cache.hpp"
#include "device/events.hpp"
#include "device/ub.hpp"
#include "job.hpp"

namespace tilery::cann {
namespace {

constexpr size_t kStackBytes = 2 << 20;
constexpr size_t kGuardBytes = 1 << 20;

// What a block needs while it lives. The next block takes it over.
struct Core {
  uint8_t* ub;
  void* stack;
};

struct Task {
  enum class State : uint8_t { ready, meeting, ended, abandoned };

  Block block;
  Core core{};
  ucontext_t context{};
  State state = State::ready;
  Site meeting_site{};
  int64_t meeting_size = 0;
};

int64_t blocks = 0;
std::function<void()> kernel_entry;
ucontext_t scheduler_context;
Task* current = nullptr;
std::vector<Core> idle_cores;

Core take_core() {
  if (!idle_cores.empty()) {
    const Core core = idle_cores.back();
    idle_cores.pop_back();
    return core;
  }
  auto* guard = static_cast<uint8_t*>(
      mmap(nullptr, kGuardBytes + kStackBytes, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
  if (guard == MAP_FAILED ||
      mprotect(guard + kGuardBytes, kStackBytes, PROT_READ | PROT_WRITE) != 0) {
    throw std::bad_alloc();
  }
  const Region& ub = add_region({.name = "UB", .role = Role::ub, .bytes = 2 * kUbRoomBytes});
  return {ub.start, guard + kGuardBytes};
}

void suspend(Task::State state) {
  current->state = state;
  swapcontext(&current->context, &scheduler_context);
}

void run_kernel() {
  kernel_entry();
  check_flags_at_end();
  suspend(Task::State::ended);
}

void start(Task& task, int64_t index) {
  task.core = take_core();
  task.block.index = index;
  task.block.ub = task.core.ub;
  task.block.ub_before = task.core.ub + kUbRoomBytes;
  std::memset(task.block.ub, kPoison, std::min(ub_capacity(), kUbRoomBytes));
  getcontext(&task.context);
  task.context.uc_stack = {.ss_sp = task.core.stack, .ss_flags = 0, .ss_size = kStackBytes};
  makecontext(&task.context, run_kernel, 0);
}

void resume(Task& task) {
  current = &task;
  running = &task.block;
  set_reporting_block(task.block.index);
  swapcontext(&scheduler_context, &task.context);
  settle_scalar_write();
  set_reporting_block(-1);
  running = nullptr;
}

// Every live block is at a SyncAll. False if those are not all that it waits for.
bool end_meeting(std::list<Task>& live, bool has_lost_blocks) {
  const int64_t wanted = live.front().meeting_size;
  int64_t missing = 0;
  for (const Task& task : live) missing += task.block.index == missing ? 1 : 0;
  if (missing < wanted) {
    if (has_lost_blocks) return false;  // Their own faults explain it.
    for (const Task& task : live) {
      set_reporting_block(task.block.index);
      note(Kind::race, task.meeting_site, "SyncAll waits for ", wanted, " blocks, but block ",
           missing, " ends without reaching it, so the kernel would hang");
    }
    set_reporting_block(-1);
    return false;
  }
  for (Task& task : live) {
    task.state = Task::State::ready;
    ++task.block.meetings;
  }
  return true;
}

}  // namespace

Settings settings;
Block* running = nullptr;

int64_t block_index() { return running->index; }

int64_t block_count() { return blocks; }

void abandon_block() {
  suspend(Task::State::abandoned);
  __builtin_unreachable();
}

void yield_block() { suspend(Task::State::ready); }

void meet(int64_t size) {
  current->meeting_size = size > 0 ? size : blocks;
  if (current->meeting_size > std::min(chip().vector_cores, kMaxLiveBlocks)) {
    stop(Kind::race, "SyncAll waits for ", current->meeting_size, " blocks, but only ",
         chip().vector_cores, " can run at once on this chip, so the kernel would hang");
  }
  running->clocks.end_all();
  current->meeting_site = here();
  suspend(Task::State::meeting);
}

bool run_blocks(int64_t count, std::function<void()> kernel,
                const std::function<void(const Block&)>& retire) {
  blocks = count;
  kernel_entry = std::move(kernel);
  bool has_lost_blocks = false;
  std::list<Task> live;
  for (int64_t started = 0; started < count || !live.empty();) {
    const bool can_start = started < count && std::ssize(live) < kMaxLiveBlocks;
    if (can_start) start(live.emplace_back(), started++);
    bool has_run = false;
    for (auto task = live.begin(); task != live.end();) {
      if (task->state == Task::State::ready) {
        resume(*task);
        has_run = true;
      }
      if (task->state == Task::State::ready || task->state == Task::State::meeting) {
        ++task;
        continue;
      }
      has_lost_blocks |= task->state == Task::State::abandoned;
      retire(task->block);
      idle_cores.push_back(task->core);
      task = live.erase(task);
    }
    if (!has_run && !end_meeting(live, has_lost_blocks)) {
      for (const Task& task : live) retire(task.block);
      return false;
    }
  }
  return !has_lost_blocks;
}

}  // namespace tilery::cann
