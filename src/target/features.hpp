// What a CPU can do, as a set of bits. Kernels include this, and use it only in constants.
#pragma once

#include <cstdint>
#include <iterator>
#include <string_view>

namespace tilery {

using Features = uint64_t;

// The words in which a CPU reports: of CPUID's leaves on x86-64, and Linux's hwcaps on Arm.
enum class FeatureWord : uint8_t { leaf1_ecx, leaf7_ebx, leaf7_ecx, leaf7_1_eax, hwcap, hwcap2 };

struct Feature {
  std::string_view name;  // As in /proc/cpuinfo.
  FeatureWord word;
  int bit;
};

// A plain array, since older nvcc cannot evaluate std::to_array.
inline constexpr Feature kFeatures[]{
    {"fma", FeatureWord::leaf1_ecx, 12},       {"popcnt", FeatureWord::leaf1_ecx, 23},
    {"f16c", FeatureWord::leaf1_ecx, 29},      {"avx2", FeatureWord::leaf7_ebx, 5},
    {"bmi2", FeatureWord::leaf7_ebx, 8},       {"avx512f", FeatureWord::leaf7_ebx, 16},
    {"avx512dq", FeatureWord::leaf7_ebx, 17},  {"avx512bw", FeatureWord::leaf7_ebx, 30},
    {"avx512vl", FeatureWord::leaf7_ebx, 31},  {"avx512_vnni", FeatureWord::leaf7_ecx, 11},
    {"avx_vnni", FeatureWord::leaf7_1_eax, 4}, {"avx512_bf16", FeatureWord::leaf7_1_eax, 5},
    {"asimd", FeatureWord::hwcap, 1},          {"asimddp", FeatureWord::hwcap, 20},
    {"i8mm", FeatureWord::hwcap2, 13},         {"bf16", FeatureWord::hwcap2, 14},
};

// 0 if there is none of that name.
constexpr Features feature_named(std::string_view name) {
  for (size_t i = 0; i < std::size(kFeatures); ++i) {
    if (kFeatures[i].name == name) return Features{1} << i;
  }
  return 0;
}

void no_such_feature();  // Never defined: a misspelt name below does not compile.

// The names have a space between them.
consteval Features features_named(std::string_view names) {
  Features features = 0;
  for (size_t begin = 0, end = 0; begin < names.size(); begin = ++end) {
    while (end < names.size() && names[end] != ' ') ++end;
    const Features one = feature_named(names.substr(begin, end - begin));
    if (one == 0) no_such_feature();
    features |= one;
  }
  return features;
}

constexpr bool has_all(Features features, Features wanted) { return (features & wanted) == wanted; }

// Of this machine.
Features cpu_features();
std::string_view cpu_core_family();

}  // namespace tilery
