#include "target/isa.hpp"

#if defined(__x86_64__)
#include <cpuid.h>
#elif defined(__aarch64__)
#include <sys/auxv.h>
#endif

#include <atomic>
#include <cstdlib>

#include "base/text.hpp"
#include "tilery/target.hpp"

namespace tilery {
namespace {

Isa best_isa() {
#if defined(__x86_64__)
  // A virtual machine may hide any feature by itself. clang 14 has no name for F16C.
  std::array<unsigned, 4> basic{};
  __get_cpuid(1, basic.data(), &basic[1], &basic[2], &basic[3]);
  if (!__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("fma") ||
      !__builtin_cpu_supports("bmi2") || !__builtin_cpu_supports("popcnt") ||
      (basic[2] & bit_F16C) == 0) {
    return Isa::portable;
  }
  if (!__builtin_cpu_supports("avx512f") || !__builtin_cpu_supports("avx512bw") ||
      !__builtin_cpu_supports("avx512dq") || !__builtin_cpu_supports("avx512vl")) {
    return Isa::avx2;
  }
  if (!__builtin_cpu_supports("avx512vnni")) return Isa::avx512;
  if (!__builtin_cpu_supports("avx512bf16")) return Isa::avx512vnni;
  return Isa::avx512bf16;
#elif defined(__aarch64__)
  // Linux's HWCAP_ASIMDDP, HWCAP2_I8MM and HWCAP2_BF16, which older C libraries do not name.
  constexpr uint64_t kDot = 1 << 20;
  constexpr uint64_t kI8mm = 1 << 13;
  constexpr uint64_t kBf16 = 1 << 14;
  if ((getauxval(AT_HWCAP) & kDot) == 0) return Isa::neon;
  if ((getauxval(AT_HWCAP2) & kI8mm) == 0) return Isa::neondot;
  if ((getauxval(AT_HWCAP2) & kBf16) == 0) return Isa::neoni8mm;
  return Isa::neonbf16;
#else
  return Isa::portable;
#endif
}

std::atomic<Isa>& chosen_isa() {
  static std::atomic<Isa> isa = [] {
    const char* forced = std::getenv("TILERY_ISA");
    return forced != nullptr && *forced != '\0' ? supported_isa_named(forced) : best_isa();
  }();
  return isa;
}

}  // namespace

std::string_view name_of(Isa isa) {
  constexpr std::array kNames{"portable", "avx2",    "avx512",   "avx512vnni", "avx512bf16",
                              "neon",     "neondot", "neoni8mm", "neonbf16"};
  return kNames[static_cast<size_t>(isa)];
}

std::vector<Isa> supported_isas() {
  std::vector<Isa> isas;
  const Isa best = best_isa();
  for (int i = 0; i <= static_cast<int>(best); ++i) {
    if (includes(best, static_cast<Isa>(i))) isas.push_back(static_cast<Isa>(i));
  }
  return isas;
}

Isa supported_isa_named(std::string_view name) {
  std::vector<std::string> names;
  for (const Isa isa : supported_isas()) {
    if (name_of(isa) == name) return isa;
    names.emplace_back(name_of(isa));
  }
  fail("TILERY_ISA is '", name, "', but this CPU runs ", one_of(names));
}

Isa active_isa() { return chosen_isa(); }
void force_isa(Isa isa) { chosen_isa() = isa; }

bool should_stream(int64_t bytes, const Target& target) {
  // An output that the cache could keep is better left there for whoever reads it next.
  const bool large = bytes > target.shared_cache_bytes / 2;
#ifdef __x86_64__
  // On the Skylake server mesh a streaming store holds one of a core's few fill buffers all the
  // way to memory. Ordinary stores behind a prefetch use the larger L2 queue instead.
  return large && !__builtin_cpu_is("skylake-avx512") && !__builtin_cpu_is("cascadelake") &&
         !__builtin_cpu_is("cooperlake");
#else
  return large;
#endif
}

}  // namespace tilery
