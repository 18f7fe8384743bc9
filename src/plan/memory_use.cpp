#include "plan/memory_use.hpp"

#include <algorithm>

#include "base/math.hpp"
#include "base/text.hpp"

namespace tilery {
namespace {

std::string describe_overflow(const std::vector<Buffer>& buffers, const Memory& memory) {
  const int64_t needed = bytes_needed(buffers, memory.name);
  std::string items;
  const Buffer* largest = nullptr;
  int64_t largest_bytes = 0;
  for (const Buffer& buffer : buffers) {
    if (buffer.memory != memory.name) continue;
    items +=
        concat(items.empty() ? "" : " + ", buffer.name, " ", buffer.copies, " x ", buffer.bytes);
    const int64_t bytes = saturating_product(buffer.bytes, buffer.copies);
    if (bytes > largest_bytes) {
      largest = &buffer;
      largest_bytes = bytes;
    }
  }
  std::string text = concat(memory.name, " holds ", memory.bytes, " bytes, but each core needs ",
                            needed, ": ", items);
  const int64_t room = memory.bytes - (needed - largest_bytes);
  if (largest != nullptr && room >= largest->copies) {
    text += concat("; at most ", room / largest->copies, " bytes a copy fit for ", largest->name);
  }
  return text;
}

}  // namespace

int64_t bytes_needed(const std::vector<Buffer>& buffers, std::string_view memory) {
  int64_t total = 0;
  for (const Buffer& buffer : buffers) {
    if (buffer.memory != memory) continue;
    total = saturating_add(total, saturating_product(buffer.bytes, buffer.copies));
  }
  return total;
}

bool fits(const std::vector<Buffer>& buffers, const Target& target) {
  return std::all_of(buffers.begin(), buffers.end(), [&](const Buffer& buffer) {
    return bytes_needed(buffers, buffer.memory) <= target.bytes_of(buffer.memory);
  });
}

std::vector<Finding> find_overflows(const std::vector<Buffer>& buffers, const Target& target) {
  std::vector<Finding> findings;
  for (const Memory& memory : target.memories) {
    if (bytes_needed(buffers, memory.name) > memory.bytes) {
      findings.push_back({FindingKind::overflow, describe_overflow(buffers, memory)});
    }
  }
  return findings;
}

}  // namespace tilery
