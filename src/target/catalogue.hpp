#pragma once

#include <optional>

#include "base/checks.hpp"
#include "tilery/target.hpp"

namespace tilery {

inline constexpr int64_t kMaxCores = 65536;
inline constexpr int64_t kMaxMemoryBytes = int64_t{1} << 40;

// Ascend moves data to and from its vector buffer in units of this size.
inline constexpr int64_t kUbAlignBytes = 32;
// The side of the smallest tile that an Ascend cube core multiplies.
inline constexpr int64_t kCubeSide = 16;
// The only published figure, that of the one chip with the look-up-table matmul.
inline constexpr int64_t kSystemWorkspaceBytes = 2 << 20;

// An Ascend chip as the vendor's platform file describes it.
struct AscendPlatform {
  std::string name;
  std::string family;
  int64_t cube_cores = 0;
  int64_t vector_cores = 0;
  std::vector<Memory> memories;
  int64_t l2_bytes = 0;
};

// The same chip as a tiling function sees it, after the vendor's platform query.
Target ascend_target(const AscendPlatform& platform);

// The target of this name, in any letter case and spacing, from the catalogue or this CPU.
std::optional<Target> known_target(std::string_view name);

// Refuses a name such as "ascend910b", by which operators mean several chips, and lists them.
void refuse_family(std::string_view name);

// As platform files spell it. Empty if that cannot be told from the chip's name.
std::string_view family_of(const Target& chip);

// Refuses core counts and sizes that no planner can work with.
void validate_target(const Target& target, const Checks& checks);

}  // namespace tilery
