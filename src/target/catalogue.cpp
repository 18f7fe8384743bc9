// Ascend's figures are the vendor's configuration values, from the platform files of hicann/runtime
// at commit 681ef76. They are not measurements.
#include "target/catalogue.hpp"

#include "base/math.hpp"
#include "base/spelling.hpp"

namespace tilery {
namespace {

struct Family {
  const char* name;
  const char* prefix;
  int64_t ub_kib, l1_kib, l0c_kib;
};

constexpr Family k910B{"Ascend910B", "Ascend910B", 192, 512, 128};
constexpr Family k910_93{"Ascend910_93", "Ascend910_", 192, 512, 128};
constexpr Family k950PR{"Ascend950", "Ascend950PR_", 248, 512, 256};
constexpr Family k950DT{"Ascend950", "Ascend950DT_", 248, 512, 256};
constexpr Family k310P{"Ascend310P", "Ascend310P", 256, 1024, 256};
constexpr Family k310B{"Ascend310B", "Ascend310B", 248, 1024, 128};
constexpr Family k910{"Ascend910", "Ascend910", 256, 1024, 256};
constexpr Family kMC62{"MC62CM12A", "MC62CM12A", 248, 1024, 256};
constexpr std::string_view kKirin = "Kirin";  // Known only from users' own platform files.

struct Chip {
  Family family;
  Target target;
};

struct Chips {
  Family family;
  std::vector<const char*> suffixes;
  int64_t cube_cores, vector_cores, l2_mib;  // A unified core counts as one of each.
};

std::vector<Chip> build_catalogue() {
  const std::vector<Chips> table{
      {k910B, {"1", "2", "2C"}, 24, 48, 192},
      {k910B, {"3"}, 20, 40, 192},
      {k910B, {"4"}, 20, 40, 96},
      {k910B, {"4-1"}, 20, 40, 168},
      {k910_93, {"9362", "9363"}, 20, 40, 168},
      {k910_93, {"9372"}, 20, 40, 192},
      {k910_93, {"9381", "9382", "9391", "9392"}, 24, 48, 192},
      {k950PR, {"950z"}, 4, 8, 16},
      {k950PR, {"9579"}, 28, 56, 128},
      {k950PR, {"957b", "957bx", "957c"}, 28, 56, 112},
      {k950PR, {"957d"}, 28, 56, 96},
      {k950PR, {"9589"}, 32, 64, 128},
      {k950PR, {"958b"}, 32, 64, 112},
      {k950PR, {"9599"}, 36, 72, 128},
      {k950DT, {"950x", "950y"}, 8, 16, 32},
      {k950DT, {"9571", "9572", "9575", "9576"}, 28, 56, 128},
      {k950DT, {"9573", "9574", "9577", "9578"}, 28, 56, 112},
      {k950DT, {"9581", "9581x", "9582", "9582x", "9585", "9586"}, 32, 64, 128},
      {k950DT, {"9583", "9584", "9587", "9588"}, 32, 64, 112},
      {k950DT, {"9591", "9592", "9595", "9596", "95A1", "95A2"}, 36, 72, 128},
      {k310P, {"1"}, 10, 10, 16},
      {k310P, {"3", "5", "7"}, 8, 8, 16},
      {k310B, {"1", "2", "3", "4"}, 1, 1, 4},
      {k910, {"A", "PremiumA", "ProA"}, 32, 32, 32},
      {k910, {"B", "ProB"}, 30, 30, 32},
      {kMC62, {"A"}, 16, 16, 32},
  };
  std::vector<Chip> all;
  for (const Chips& chips : table) {
    const Family& family = chips.family;
    for (const char* suffix : chips.suffixes) {
      all.push_back({family, ascend_target({.name = concat(family.prefix, suffix),
                                            .family = family.name,
                                            .cube_cores = chips.cube_cores,
                                            .vector_cores = chips.vector_cores,
                                            .memories = {{"ub", family.ub_kib << 10},
                                                         {"l1", family.l1_kib << 10},
                                                         {"l0a", 64 << 10},
                                                         {"l0b", 64 << 10},
                                                         {"l0c", family.l0c_kib << 10}},
                                            .l2_bytes = chips.l2_mib << 20})});
    }
  }
  return all;
}

const std::vector<Chip>& catalogue() {
  static const std::vector<Chip> chips = build_catalogue();
  return chips;
}

// "shared" is the most that one thread block can have. The H100 is the SXM model.
std::vector<Target> gpu_catalogue() {
  const auto card = [](const char* name, const char* isa, int64_t cores, int64_t shared_kib,
                       int64_t l2_mib) {
    return Target{.name = name,
                  .kind = TargetKind::cuda,
                  .cores = cores,
                  .vector_cores = cores,
                  .memories = {{"shared", shared_kib << 10}, {"registers", 256 << 10}},
                  .shared_cache_bytes = l2_mib << 20,
                  .isa = isa};
  };
  return {card("A100", "sm_80", 108, 163, 40), card("RTX4090", "sm_89", 128, 99, 72),
          card("H100", "sm_90", 132, 227, 50)};
}

// "Ascend 910B1" and "910b1" are one name.
std::string key_of(std::string_view name) {
  constexpr std::string_view kBrand = "ascend";
  std::string key = simplified(name);
  if (key.starts_with(kBrand)) key.erase(0, kBrand.size());
  return key == "91095" ? "950" : key;  // That family's earlier name.
}

std::vector<std::string> chips_of_family(std::string_view name) {
  const std::string key = key_of(name);
  std::vector<std::string> names;
  for (const auto& [family, target] : catalogue()) {
    const bool is_series =
        std::string_view(family.name) == k950PR.name && key == key_of(family.prefix);
    if (key == key_of(family.name) || is_series) names.push_back(target.name);
  }
  return names;
}

}  // namespace

int64_t Target::bytes_of(std::string_view memory) const {
  for (const Memory& candidate : memories) {
    if (candidate.name == memory) return candidate.bytes;
  }
  return 0;
}

Target ascend_target(const AscendPlatform& platform) {
  Target target{.name = platform.name,
                .kind = TargetKind::ascend,
                .cores = platform.cube_cores,
                .vector_cores = platform.vector_cores,
                .memories = platform.memories,
                .shared_cache_bytes = platform.l2_bytes,
                .system_workspace_bytes = kSystemWorkspaceBytes};
  const bool is_910b = platform.family == k910B.name || platform.family == k910_93.name;
  for (Memory& memory : target.memories) {
    int64_t held_back = is_910b && (memory.name == "ub" || memory.name == "l1") ? 256 : 0;
    if (platform.family.starts_with(kKirin) && memory.name == "ub") held_back = 8192;
    memory.bytes -= clamp(held_back, 0, greater(memory.bytes, 0));
  }
  return target;
}

std::optional<Target> known_target(std::string_view name) {
  if (name == "host") return host_target();
  // Only as it is spelt here is Ascend910B the chip of the first generation, and not the family.
  for (const Chip& chip : catalogue()) {
    if (chip.target.name == name) return chip.target;
  }
  const std::string key = key_of(name);
  if (key == "host") return host_target();
  for (const Target& card : gpu_catalogue()) {
    if (key_of(card.name) == key) return card;
  }
  for (const Chip& chip : catalogue()) {
    if (key_of(chip.target.name) == key && chips_of_family(name).empty()) return chip.target;
  }
  return std::nullopt;
}

void refuse_family(std::string_view name) {
  const std::vector<std::string> chips = chips_of_family(name);
  require(chips.empty(), "target: '", name,
          "' is a family of chips; name one of them: ", one_of(chips));
}

std::string_view family_of(const Target& chip) {
  for (const auto& [family, target] : catalogue()) {
    if (target.name == chip.name) return family.name;
  }
  return chip.name.starts_with(kKirin) ? kKirin : "";
}

std::vector<std::string> target_names() {
  std::vector<std::string> names{"host"};
  for (const Chip& chip : catalogue()) names.push_back(chip.target.name);
  return names;
}

std::vector<std::string> gpu_target_names() {
  std::vector<std::string> names;
  for (const Target& target : gpu_catalogue()) names.push_back(target.name);
  return names;
}

void validate_target(const Target& target, const Checks& checks) {
  checks.in_range("the target's core count", target.cores, 0, kMaxCores);
  checks.in_range("the target's vector core count", target.vector_cores, 0, kMaxCores);
  checks.in_range("the target's shared cache size", target.shared_cache_bytes, 0, kMaxMemoryBytes);
  checks.in_range("the target's system workspace", target.system_workspace_bytes, 0,
                  kMaxMemoryBytes);
  for (const Memory& memory : target.memories) {
    checks.require(memory.bytes >= 0 && memory.bytes <= kMaxMemoryBytes, "the target's ",
                   memory.name, " has ", memory.bytes, " bytes, but must have 0 to 2^40");
  }
}

}  // namespace tilery
