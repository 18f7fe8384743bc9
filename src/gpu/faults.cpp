#include "gpu/faults.hpp"

#include <unistd.h>

#include <atomic>
#include <bit>
#include <cstdio>
#include <cstdlib>
#include <mutex>

#include "base/text.hpp"
#include "gpu/runtime.hpp"

namespace tilery::gpu {
namespace {

struct Board {
  static constexpr int kSlots = 64;

  std::mutex mutex;
  std::array<const Rule*, kSlots> rules{};
  int used = 0;
  Fault* slots = nullptr;
  std::atomic<uint64_t> devices = 0;  // A bit for each that has been used.
};

Board board;

std::string describe_fault(const Rule& rule, const Fault& fault) {
  std::string text = concat(rule.op, ": ", rule.name);
  if (rule.rank > 0) text += concat("[", fault.row_plus_1 - 1, "]");
  if (rule.rank > 1) text += concat("[", fault.column, "]");
  const double number = std::bit_cast<float>(static_cast<uint32_t>(fault.value));
  return concat(text, " is ", rule.holds_float ? concat(number) : concat(fault.value), ", but ",
                rule.rule, ". The GPU found this in an earlier call, whose results are not valid");
}

void report_unread_faults() {
  for (int device = 0; device < 64; ++device) {
    if ((board.devices >> device & 1) != 0) wait_for_device(device);
  }
  try {
    check_gpu_inputs();
  } catch (const Error& error) {
    std::fprintf(stderr, "tilery: %s\n", error.what());
  }
}

}  // namespace

void report_faults_at_exit(int device) {
  // CUDA has started by now, so its own exit handler runs after this one. A forked child has no
  // GPU.
  static const pid_t owner = getpid();
  [[maybe_unused]] static const int registered = std::atexit([] {
    if (getpid() == owner) report_unread_faults();
  });
  board.devices |= uint64_t{1} << device % 64;
}

Fault* slot_for(const Rule& rule) {
  const std::scoped_lock lock(board.mutex);
  if (board.slots == nullptr) {
    board.slots = static_cast<Fault*>(allocate_mapped(Board::kSlots * sizeof(Fault)));
    std::fill_n(board.slots, Board::kSlots, Fault{});
  }
  const auto* rules = board.rules.data();
  const int64_t slot = std::find(rules, rules + board.used, &rule) - rules;
  if (slot == board.used) board.rules.at(board.used++) = &rule;
  return board.slots + slot;
}

}  // namespace tilery::gpu

void tilery::check_gpu_inputs() {
  using namespace gpu;
  const std::scoped_lock lock(board.mutex);
  std::string first;
  for (int slot = 0; slot < board.used; ++slot) {
    const std::atomic_ref mark(board.slots[slot].row_plus_1);
    if (mark.load(std::memory_order_acquire) == 0) continue;
    if (first.empty()) first = describe_fault(*board.rules[slot], board.slots[slot]);
    mark = 0;
  }
  require(first.empty(), first);
}
