#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "tilery/error.hpp"

namespace tilery {

enum class TargetKind : uint8_t { cpu, ascend, cuda };

// Storage that each core has to itself. CPUs have "l1" and "l2"; Ascend chips have "ub", "l1",
// "l0a", "l0b" and "l0c"; GPUs have "shared" and "registers".
struct Memory {
  std::string name;
  int64_t bytes = 0;
};

// All that a planner knows about a processor.
struct TILERY_API Target {
  std::string name;
  TargetKind kind = TargetKind::cpu;
  int64_t cores = 0;         // Cores that multiply matrices: threads, multiprocessors, cube cores.
  int64_t vector_cores = 0;  // Cores that move data. Except on Ascend, the same ones.
  std::vector<Memory> memories{};
  int64_t shared_cache_bytes = 0;
  int64_t system_workspace_bytes = 0;  // What Ascend's runtime reserves for a matmul.
  std::string isa{};                   // The instruction set in use: "avx2", "sm_90", ...
  // A CPU's features, as bits, which decide its kernels. 0 stands for those of `isa` or, if that
  // is empty, for those of this CPU.
  uint64_t features = 0;
  std::string core_family{};  // A CPU's: "zen", "skylake", "icelake", or empty for any other.

  // The size of a memory, or 0 if the target has none of that name.
  int64_t bytes_of(std::string_view memory) const;
};

// This CPU, with num_threads() cores.
TILERY_API Target host_target();

// "host"; "cuda" or "cuda:N", for a GPU of this machine; or a name from either list below.
TILERY_API Target find_target(std::string_view name);
TILERY_API std::vector<std::string> target_names();  // "host", and the Ascend chips.
TILERY_API std::vector<std::string> gpu_target_names();

namespace detail {

// Strings and vectors are laid out differently under _GLIBCXX_DEBUG, _GLIBCXX_USE_CXX11_ABI=0 and
// libc++. Each of those also changes this function's symbol, so such a caller fails to link.
TILERY_API bool compile_with_the_same_standard_library_as_tilery(
    const std::vector<std::string>* types) noexcept;

inline const bool kSameStandardLibrary = compile_with_the_same_standard_library_as_tilery(nullptr);

}  // namespace detail

}  // namespace tilery
