// Loops that do nothing but what limits a kernel. Benchmarks give speeds as shares of theirs.
#pragma once

#include <cstddef>
#include <cstdint>

#include "target/isa.hpp"

namespace tilery {

struct CeilingEntries {
  // Each multiplies in registers for some rounds, and returns the operations done.
  double (*float32)(int64_t rounds);
  double (*bfloat16)(int64_t rounds);  // As float32, where the CPU has no such instruction.
  double (*int8)(int64_t rounds);

  // `data` is aligned to a line, and `bytes` is a multiple of 256.
  void (*read)(const std::byte* data, int64_t bytes);
  void (*write)(std::byte* data, int64_t bytes, bool streaming);
  void (*copy)(std::byte* to, const std::byte* from, int64_t bytes, bool streaming);
};

}  // namespace tilery
