// What the products of both formats share: a thread block's place, and the way out for its results.
#pragma once

#include "gpu/device.cuh"
#include "ops/lut_matmul/cuda/blocks.hpp"

namespace tilery::ops::lut_matmul::cuda {

using namespace gpu;

// Neighbouring thread blocks share their columns, and so their weights.
struct BlockPlace {
  TILERY_DEVICE BlockPlace(int64_t m, int block_rows, int block_columns) {
    const auto row_blocks = static_cast<uint32_t>((m - 1) / block_rows + 1);
    first_row = int64_t{blockIdx.x % row_blocks} * block_rows;
    first_column = int64_t{blockIdx.x / row_blocks} * block_columns;
    rows = static_cast<int>(lesser(m - first_row, block_rows));
  }

  int64_t first_row;
  int64_t first_column;
  int rows;
};

// Waits for the block's results in shared memory. Then calls write(totals, stride between them,
// first row, rows, column), with neighbouring columns in neighbouring lanes. No other thread has
// those totals.
template <int kRows, int kColumns, int kThreads, class Total, class Write>
TILERY_DEVICE void deal_out_results(Total* results, int stride, const BlockPlace& place, int64_t n,
                                    const Write& write) {
  __syncthreads();
  constexpr int kShare = (kRows * kColumns - 1) / kThreads + 1;
  static_assert(kRows == 1 || kShare % kCountsInWord == 0, "see Outliers::add_to");
  const int column = thread_index() % kColumns;
  const int row = thread_index() / kColumns * kShare;
  if (place.first_column + column >= n || row >= place.rows) return;
  write(results + row * stride + column, stride, place.first_row + row,
        static_cast<int>(lesser(place.rows - row, kShare)), place.first_column + column);
}

// A Job has a `product`, and write() as deal_out_results() calls it.
template <class Block, class Job>
__global__ void __launch_bounds__(Block::kThreads, 2)
    multiply_block(const __grid_constant__ Job job) {
  Block block(job.product);
  block.multiply();
  block.write_columns([&](auto... arguments) { job.write(arguments...); });
}

}  // namespace tilery::ops::lut_matmul::cuda
