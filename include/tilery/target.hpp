#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "tilery/error.hpp"

namespace tilery {

enum class TargetKind : uint8_t { cpu, ascend };

// Storage that each core has to itself. CPUs have "l1" and "l2"; Ascend chips have "ub", "l1",
// "l0a", "l0b" and "l0c".
struct Memory {
  std::string name;
  int64_t bytes = 0;
};

// All that a planner knows about a processor.
struct TILERY_API Target {
  std::string name;
  TargetKind kind = TargetKind::cpu;
  int64_t cores = 0;         // Cores that multiply matrices: threads, or Ascend's cube cores.
  int64_t vector_cores = 0;  // Cores that move data. On a CPU, the same ones.
  std::vector<Memory> memories{};
  int64_t shared_cache_bytes = 0;
  int64_t system_workspace_bytes = 0;  // What Ascend's runtime reserves for a matmul.
  std::string isa{};                   // CPU: the instruction set in use.

  // The size of a memory, or 0 if the target has none of that name.
  int64_t bytes_of(std::string_view memory) const;
};

// This CPU, with num_threads() cores.
TILERY_API Target host_target();

// "host", or a chip from target_names().
TILERY_API Target find_target(std::string_view name);
TILERY_API std::vector<std::string> target_names();

}  // namespace tilery
