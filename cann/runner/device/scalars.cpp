// The kernel's own loads and stores. It is compiled with -fsanitize=thread, so the compiler calls
// a hook before each one, be it GetValue or a raw pointer's. The hooks are ours: no sanitizer runs.
#include "device/cache.hpp"
#include "device/call.hpp"
#include "device/races.hpp"
#include "device/traffic.hpp"
#include "device/ub.hpp"

namespace tilery::cann {
namespace {

constexpr const char* kName = "a scalar access";

void race_as_scalar(const uint8_t* begin, int64_t size, bool is_write) {
  const uint8_t* end = begin + size;
  check_races({PIPE_S,
               is_write,
               {begin, end, nullptr, running->clocks.issue(PIPE_S), kName, here()},
               size});
}

void access_ub(const uint8_t* begin, int64_t size, bool is_write) {
  ScalarWait& last = running->scalar_wait;
  if (begin >= last.begin && begin + size <= last.end && last.calls == running->clocks.calls() &&
      (last.is_write || !is_write)) {
    return;
  }
  check_inside_ub(kName, begin, size, is_write);
  if (!settings.auto_sync) return race_as_scalar(begin, size, is_write);

  // The compiler is taken to know which InitBuffer is meant, but not which copy or which bytes.
  last = {begin, begin + size, running->clocks.calls(), is_write};
  const auto& buffers = running->buffers;
  if (const auto own = buffer_at(begin); own != buffers.end()) {
    auto first = own;
    auto next = own;
    while (first != buffers.begin() && std::prev(first)->second.site == own->second.site) --first;
    while (next != buffers.end() && next->second.site == own->second.site) ++next;
    last.begin = first->first;
    last.end = std::prev(next)->first + std::prev(next)->second.bytes;
  }
  wait_for_other_units(last.begin, last.end, is_write);
}

// A block that reads one place again and again is waiting for another to write it.
void yield_if_spinning(const uint8_t* address) {
  constexpr int kPatience = 1000;
  static const uint8_t* last_address = nullptr;
  static int repeats = 0;
  repeats = address == last_address ? repeats + 1 : 0;
  last_address = address;
  if (repeats % kPatience == kPatience - 1) yield_block();
}

void access_gm(Region& tensor, const uint8_t* address, int64_t size, bool is_write) {
  const int64_t begin = address - tensor.start;
  check_bounds(tensor, begin, begin + size, kName, is_write);
  if (begin < -kMarginBytes || begin + size > tensor.bytes + kMarginBytes) abandon_block();
  // Most reads are of inputs and tables, which nothing changes.
  if (!is_write && !tensor.is_changed && (tensor.role == Role::input || tensor.role == Role::table))
    return;
  if (!is_write) yield_if_spinning(address);

  if (settings.auto_sync) wait_for_other_units(address, address + size, is_write);
  if (!settings.auto_sync) race_as_scalar(address, size, is_write);
  const Site site = here();
  record_traffic(tensor, begin, begin + size, is_write ? Touch::scalar_write : Touch::read, site);
  if (is_write) cache_write(address, size, site);
  if (!is_write) cache_read(tensor, address);
}

[[gnu::noinline]] void access(const void* address, int64_t size, bool is_write) {
  Region* region = region_near(address);
  if (region == nullptr || running == nullptr) return;
  ++running->load.scalar_accesses;
  const auto* begin = static_cast<const uint8_t*>(address);
  if (region->role == Role::ub) return access_ub(begin, size, is_write);
  access_gm(*region, begin, size, is_write);
}

void hook(const void* address, int64_t size, bool is_write) {
  if (reservation.holds(address)) access(address, size, is_write);
}

}  // namespace
}  // namespace tilery::cann

// NOLINTBEGIN(bugprone-reserved-identifier): the compiler chooses these names.
#define TILERY_HOOKS(suffix, size)                                                      \
  void __tsan_read##suffix(void* at) { tilery::cann::hook(at, size, false); }           \
  void __tsan_write##suffix(void* at) { tilery::cann::hook(at, size, true); }           \
  void __tsan_unaligned_read##suffix(void* at) { tilery::cann::hook(at, size, false); } \
  void __tsan_unaligned_write##suffix(void* at) { tilery::cann::hook(at, size, true); }

extern "C" {
TILERY_HOOKS(1, 1)
TILERY_HOOKS(2, 2)
TILERY_HOOKS(4, 4)
TILERY_HOOKS(8, 8)
TILERY_HOOKS(16, 16)
void __tsan_read_range(void* at, size_t size) { tilery::cann::hook(at, size, false); }
void __tsan_write_range(void* at, size_t size) { tilery::cann::hook(at, size, true); }
void __tsan_vptr_update(void* /*at*/, void* /*table*/) {}
void __tsan_init() {}
}
// NOLINTEND(bugprone-reserved-identifier)
