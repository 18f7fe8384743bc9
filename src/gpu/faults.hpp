// How a kernel reports a bad value: into host memory, which is read without stalling any stream.
// The kernel then stays within its tensors, and writes NaN for the results that the value spoils.
#pragma once

#include <cstdint>
#include <string_view>

namespace tilery::gpu {

// "<op>: <name>[row][column] is <value>, but <rule>", with as many indices as `rank`.
struct Rule {
  std::string_view op;
  std::string_view name;
  int rank = 0;
  std::string_view rule;
  bool holds_float = false;  // The value is a float's bits.
};

struct alignas(16) Fault {
  int64_t value;
  int32_t row_plus_1;  // 0 while there is no fault.
  int32_t column;
};

// Where kernels report breaches of this rule, which must be a constant.
Fault* slot_for(const Rule& rule);

// A program's last call has no later one to report its faults, so they go to stderr.
void report_faults_at_exit(int device);

}  // namespace tilery::gpu
