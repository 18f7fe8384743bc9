#pragma once

#include "gpu/device.cuh"

namespace tilery::gpu {

// Shares the units of rows among threads. Short rows go several to a thread block.
template <int kThreads>
struct RowThreads {
  RowThreads(int64_t row_count, int64_t unit_count)
      : rows(row_count),
        units(unit_count),
        threads_of_row(lesser(unit_count, kThreads)),
        blocks_of_row(ceil_div(unit_count, kThreads)) {}

  Grid grid() const {
    return {ceil_div(rows, kThreads / threads_of_row.value()) * blocks_of_row.value(), kThreads};
  }

  // False for a thread that is left over.
  TILERY_DEVICE bool find(int64_t& row, int64_t& unit) const {
    const int block = static_cast<int>(blockIdx.x);
    const int rows_of_block = threads_of_row.quotient(kThreads);
    const int own_row = threads_of_row.quotient(thread_index());
    row = int64_t{blocks_of_row.quotient(block)} * rows_of_block + own_row;
    unit = int64_t{blocks_of_row.remainder(block)} * kThreads +
           threads_of_row.remainder(thread_index());
    return own_row < rows_of_block && row < rows && unit < units;
  }

  int64_t rows;
  int64_t units;
  Divisor threads_of_row;
  Divisor blocks_of_row;
};

}  // namespace tilery::gpu
