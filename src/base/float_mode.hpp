#pragma once

#include <cstdint>

namespace tilery {

// While it lives, this thread rounds to nearest and keeps subnormal numbers. Each thread has a mode
// of its own, so one that a caller has changed would make bits depend on who took which tile.
class DefaultFloatMode {
 public:
  DefaultFloatMode() : callers_(read()) {
    if ((callers_ & kModeBits) != 0) write(callers_ & ~kModeBits);
  }
  ~DefaultFloatMode() {
    if ((callers_ & kModeBits) != 0) write(callers_);
  }
  DefaultFloatMode(const DefaultFloatMode&) = delete;
  DefaultFloatMode& operator=(const DefaultFloatMode&) = delete;

 private:
#if defined(__x86_64__)
  static constexpr uint64_t kModeBits = 0xe040;  // MXCSR's FTZ, rounding control and DAZ.
  static uint64_t read() { return __builtin_ia32_stmxcsr(); }
  static void write(uint64_t mode) { __builtin_ia32_ldmxcsr(static_cast<unsigned>(mode)); }
#elif defined(__aarch64__)
  static constexpr uint64_t kModeBits = 0x1c80000;  // FPCR's FZ, RMode and FZ16.
  static uint64_t read() {
    uint64_t mode = 0;
    asm volatile("mrs %0, fpcr" : "=r"(mode));
    return mode;
  }
  static void write(uint64_t mode) { asm volatile("msr fpcr, %0" : : "r"(mode) : "memory"); }
#else
  static constexpr uint64_t kModeBits = 0;
  static uint64_t read() { return 0; }
  static void write(uint64_t /*mode*/) {}
#endif

  uint64_t callers_;
};

}  // namespace tilery
