#include "target/features.hpp"

#if defined(__x86_64__)
#include <cpuid.h>
#elif defined(__aarch64__)
#include <sys/auxv.h>
#endif

namespace tilery {
namespace {

#ifdef __x86_64__
struct Registers {
  unsigned eax = 0;
  unsigned ebx = 0;
  unsigned ecx = 0;
  unsigned edx = 0;
};

Registers cpuid(unsigned leaf, unsigned subleaf = 0) {
  Registers found;
  __get_cpuid_count(leaf, subleaf, &found.eax, &found.ebx, &found.ecx, &found.edx);
  return found;
}

// The compiler's own tests also ask whether the system saves the wide registers.
uint64_t read_word(FeatureWord word) {
  constexpr unsigned kAvx512Foundation = 1 << 16;
  __builtin_cpu_init();
  if (!__builtin_cpu_supports("avx")) return 0;
  switch (word) {
    case FeatureWord::leaf1_ecx: return cpuid(1).ecx;
    case FeatureWord::leaf7_ebx:
      return cpuid(7).ebx & (__builtin_cpu_supports("avx512f") ? ~0U : ~kAvx512Foundation);
    case FeatureWord::leaf7_ecx: return cpuid(7).ecx;
    case FeatureWord::leaf7_1_eax: return cpuid(7).eax >= 1 ? cpuid(7, 1).eax : 0;
    default: return 0;
  }
}

std::string_view read_core_family() {
  __builtin_cpu_init();
  const unsigned signature = cpuid(1).eax;
  const unsigned family = (signature >> 8 & 0xf) + (signature >> 20 & 0xff);
  const unsigned model = (signature >> 4 & 0xf) | (signature >> 12 & 0xf0);
  if (__builtin_cpu_is("amd") && family >= 0x17) return "zen";
  if (!__builtin_cpu_is("intel") || family != 6) return "";
  if (model == 0x55) return "skylake";  // Servers, Cascade Lake and Cooper Lake among them.
  return model == 0x6a || model == 0x6c ? "icelake" : "";
}
#else
uint64_t read_word([[maybe_unused]] FeatureWord word) {
#ifdef __aarch64__
  if (word == FeatureWord::hwcap) return getauxval(AT_HWCAP);
  if (word == FeatureWord::hwcap2) return getauxval(AT_HWCAP2);
#endif
  return 0;
}

std::string_view read_core_family() { return ""; }
#endif

}  // namespace

// Each is asked once: in a virtual machine, CPUID takes microseconds.
Features cpu_features() {
  static const Features found = [] {
    Features all = 0;
    for (const Feature& feature : kFeatures) {
      if ((read_word(feature.word) >> feature.bit & 1) != 0) all |= feature_named(feature.name);
    }
    return all;
  }();
  return found;
}

std::string_view cpu_core_family() {
  static const std::string_view found = read_core_family();
  return found;
}

}  // namespace tilery
