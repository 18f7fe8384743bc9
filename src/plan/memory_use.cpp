#include "plan/memory_use.hpp"

#include <algorithm>

#include "base/math.hpp"
#include "base/text.hpp"
#include "target/catalogue.hpp"

namespace tilery {
namespace {

int64_t granule_of(std::string_view memory, const Target& target) {
  return target.kind == TargetKind::ascend && memory != kGlobalMemory ? kUbAlignBytes : 1;
}

int64_t bytes_of_copies(const Buffer& buffer, int64_t granule) {
  return saturating_product(ceil_div(greater(buffer.bytes, 0), granule), granule,
                            greater(buffer.copies, 0));
}

std::string describe_overflow(const std::vector<Buffer>& buffers, const Memory& memory,
                              const Target& target) {
  const int64_t needed = bytes_needed(buffers, memory.name, target);
  const int64_t granule = granule_of(memory.name, target);
  std::string items;
  const Buffer* largest = nullptr;
  int64_t largest_bytes = 0;
  bool rounded = false;
  for (const Buffer& buffer : buffers) {
    if (buffer.memory != memory.name) continue;
    items +=
        concat(items.empty() ? "" : " + ", buffer.name, " ", buffer.copies, " x ", buffer.bytes);
    rounded |= buffer.bytes % granule != 0;
    const int64_t bytes = bytes_of_copies(buffer, granule);
    if (bytes > largest_bytes) {
      largest = &buffer;
      largest_bytes = bytes;
    }
  }
  std::string text = concat(memory.name, " holds ", memory.bytes, " bytes, but each core needs ",
                            needed, ": ", items);
  if (rounded) text += concat(", each copy rounded up to ", granule, " bytes");
  const int64_t room = memory.bytes - (needed - largest_bytes);
  if (largest != nullptr && room / largest->copies >= granule) {
    text += concat("; at most ", round_down(room / largest->copies, granule),
                   " bytes a copy fit for ", largest->name);
  }
  return text;
}

}  // namespace

int64_t bytes_needed(const std::vector<Buffer>& buffers, std::string_view memory,
                     const Target& target) {
  const int64_t granule = granule_of(memory, target);
  int64_t total = 0;
  for (const Buffer& buffer : buffers) {
    if (buffer.memory == memory) total = saturating_add(total, bytes_of_copies(buffer, granule));
  }
  return total;
}

bool fits(const std::vector<Buffer>& buffers, const Target& target) {
  return std::all_of(buffers.begin(), buffers.end(), [&](const Buffer& buffer) {
    return bytes_needed(buffers, buffer.memory, target) <= target.bytes_of(buffer.memory);
  });
}

std::vector<Finding> find_overflows(const std::vector<Buffer>& buffers, const Target& target) {
  std::vector<Finding> findings;
  for (const Memory& memory : target.memories) {
    if (bytes_needed(buffers, memory.name, target) > memory.bytes) {
      findings.push_back({FindingKind::overflow, describe_overflow(buffers, memory, target)});
    }
  }
  return findings;
}

}  // namespace tilery
