// What planners ask of a target that is a CPU.
#pragma once

#include "base/checks.hpp"
#include "tilery/target.hpp"

namespace tilery {

// Gives a target that lists no features those of its `isa`; or, if it names none, this CPU's.
void complete_features(Target& cpu, const Checks& checks);

// An output that the cache could keep is better left there for whoever reads it next.
inline bool stays_in_cache(int64_t bytes, const Target& cpu) {
  return bytes <= cpu.shared_cache_bytes / 2;
}

// Whether it writes an output of this size faster with streaming stores. On the Skylake server
// mesh, one of those holds one of a core's few fill buffers all the way to memory. Ordinary stores
// behind a prefetch use the larger L2 queue instead.
inline bool should_stream(int64_t bytes, const Target& cpu) {
  return !stays_in_cache(bytes, cpu) && cpu.core_family != "skylake";
}

}  // namespace tilery
