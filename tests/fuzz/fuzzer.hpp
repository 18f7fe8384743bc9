// What the fuzzers share. Each includes this once, and defines try_case().
#pragma once

#include <array>
#include <cmath>
#include <cstdio>
#include <cstdlib>
#include <new>

#include "base/math.hpp"
#include "tilery/tilery.hpp"

namespace tilery::fuzz {

// Reads bytes as choices. Most are harmless, so that a case gets past the first checks.
class Choices {
 public:
  explicit Choices(std::span<const uint8_t> bytes) : bytes_(bytes) {}

  uint8_t byte() { return next_ < bytes_.size() ? bytes_[next_++] : 0; }
  bool flip() { return byte() % 2 == 1; }
  bool rarely() { return byte() >= 252; }

  int64_t between(int64_t low, int64_t high) {
    int64_t drawn = byte();
    if (high - low > 255) drawn = drawn << 8 | byte();
    return low + drawn % (high - low + 1);
  }

  // Near a power of two, of either sign.
  int64_t hostile() {
    const uint64_t power = uint64_t{1} << between(0, 63);
    const uint64_t near = power + between(-2, 2);
    return static_cast<int64_t>(between(0, 3) == 3 ? -near : near);
  }

  int64_t usually(int64_t value) { return rarely() ? hostile() : value; }
  int64_t usually(int64_t low, int64_t high) { return usually(between(low, high)); }

  // Of any order of magnitude up to 2^bits.
  int64_t size(int bits) {
    const int64_t power = int64_t{1} << between(0, bits);
    return usually(flip() ? power - between(0, 1) : 1 + power / 256 * byte() + between(0, 8));
  }

  double number() { return rarely() ? pick<double>({0, -1, 1e-40, 1e300, INFINITY, NAN}) : 0.5; }

  template <class T>
  T pick(std::initializer_list<T> options) {
    return options.begin()[between(0, std::ssize(options) - 1)];
  }

  // One of the catalogue, perhaps with other numbers.
  Target target(std::initializer_list<const char*> names) {
    Target found = find_target(pick(names));
    if (flip()) found.cores = found.vector_cores = between(1, 70);
    if (between(0, 3) < 3) return found;
    found.cores = usually(0, 70);
    found.vector_cores = usually(0, 140);
    for (Memory& memory : found.memories) memory.bytes = flip() ? size(40) : memory.bytes;
    return found;
  }

 private:
  std::span<const uint8_t> bytes_;
  size_t next_ = 0;
};

inline void demand(bool holds, const std::string& otherwise) {
  if (holds) return;
  std::fprintf(stderr, "failed: %s\n", otherwise.c_str());
  std::abort();
}

inline void demand_sound(const std::vector<Finding>& findings) {
  for (const Finding& finding : findings) demand(false, finding.message);
}

// It may throw Error and std::bad_alloc. Anything else is a failure.
void try_case(Choices& choose);

}  // namespace tilery::fuzz

// NOLINTBEGIN(misc-definitions-in-headers, readability-identifier-naming,
// bugprone-reserved-identifier)

// Large allocations fail, which keeps cases short and tries the ways out. The sanitizer's own
// operator new would abort instead. libFuzzer's tables, which are made first, take 21 MB.
extern "C" const char* __asan_default_options() {
  return "allocator_may_return_null=1:max_allocation_size_mb=32:quarantine_size_mb=32";
}
void* operator new(size_t bytes) {
  if (void* memory = std::malloc(bytes)) return memory;
  throw std::bad_alloc();
}
void* operator new(size_t bytes, const std::nothrow_t& /*tag*/) noexcept {
  return std::malloc(bytes);
}
void operator delete(void* memory) noexcept { std::free(memory); }
void operator delete(void* memory, size_t /*bytes*/) noexcept { std::free(memory); }

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) try {
  tilery::fuzz::Choices choose({data, size});
  tilery::fuzz::try_case(choose);
  return 0;
} catch (const tilery::Error&) {
  return 0;
} catch (const std::bad_alloc&) {
  return 0;
}

// NOLINTEND(misc-definitions-in-headers, readability-identifier-naming,
// bugprone-reserved-identifier)
