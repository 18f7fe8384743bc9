// Rounds rows of x for the CPU's kernels, as cpu/spans.hpp lays them out.
#pragma once

#include "base/elements.hpp"
#include "base/parallel.hpp"
#include "ops/lut_matmul/cpu/kernels.hpp"

namespace tilery::ops::lut_matmul {

// Ends them with a spare row. The result serves any weights with the same K, group and table range.
inline void round_rows(const LinearEntries& entries, Sums sums, const Codes& codes,
                       const TensorView& x, Range rows, const Workers& workers,
                       std::byte* rounded) {
  const int64_t task_rows = ceil_div(1 << 15, codes.k + 1);  // Worth waking a thread for.
  workers.parallel_for(ceil_div(rows.size(), task_rows), [&](int64_t task, int) {
    const int64_t end = lesser((task + 1) * task_rows, rows.size());
    for (int64_t row = task * task_rows; row < end; ++row) {
      const int64_t offset = offset_of_row(x, x.rank() - 1, rows.begin + row) * size_of(x.dtype);
      entries.quantise(codes, sums, x.dtype, static_cast<const std::byte*>(x.data) + offset, row,
                       rounded);
    }
  });
  entries.quantise(codes, sums, x.dtype, nullptr, rows.size(), rounded);
}

}  // namespace tilery::ops::lut_matmul
