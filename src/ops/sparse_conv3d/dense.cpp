#include "ops/sparse_conv3d/dense.hpp"

#include <cstring>

#include "base/allow_interrupt.hpp"
#include "base/elements.hpp"
#include "base/parallel.hpp"
#include "ops/sparse_conv3d/cuda/entries.hpp"
#include "ops/sparse_conv3d/grid.hpp"

namespace tilery::ops::sparse_conv3d {
namespace {

CellLayout checked_layout(const DenseArgs& args) {
  const Checks& checks = kDenseChecks;
  const TensorView grid = args.grid;
  checks.view("the grid", grid);
  check_grid_indices(checks, args.indices, grid.rank() - 2);
  const int channels = args.channels_first ? 1 : grid.rank() - 1;
  checks.exactly("features", args.rows, grid.dtype, {args.indices.shape[0], grid.shape[channels]});
  const auto without_channels = [&](const Dims& dims) {
    std::vector<int64_t> others(dims.begin(), dims.end());
    others.erase(others.begin() + channels);
    return Dims(others);
  };
  return {without_channels(grid.shape), without_channels(grid.strides), grid.strides[channels]};
}

// Calls move(row's element, cell's element, whether the row is its cell's last). Cells go in
// order, a few at a time, so that each channel's plane is passed through once.
template <class Move>
void for_each_element(const DenseArgs& args, const CellLayout& layout, const SortedCells& cells,
                      const Workers& workers, const Move& move) {
  constexpr int64_t kAtOnce = 64;
  const int64_t count = std::ssize(cells.rows);
  workers.parallel_for(ceil_div(count, kAtOnce), [&](int64_t group, int) {
    const int64_t first = group * kAtOnce;
    const int64_t size = lesser(kAtOnce, count - first);
    std::array<int64_t, kAtOnce> in_rows{};
    std::array<int64_t, kAtOnce> in_grid{};
    std::array<bool, kAtOnce> last{};
    for (int64_t i = 0; i < size; ++i) {
      const int64_t at = first + i;
      in_rows[i] = offset_of(args.rows, cells.rows[at]);
      last[i] = at + 1 == count || cells.numbers[at + 1] != cells.numbers[at];
      for (int axis = 0; axis < layout.extent.size(); ++axis)
        in_grid[i] += integer_at(args.indices, cells.rows[at], axis) * layout.strides[axis];
    }
    with_element_of(size_of(args.rows.dtype), [&]<class T>(T) {
      for (int64_t channel = 0; channel < args.rows.shape[1]; ++channel) {
        T* column = static_cast<T*>(args.rows.data) + channel * args.rows.strides[1];
        T* plane = static_cast<T*>(args.grid.data) + channel * layout.channel_stride;
        for (int64_t i = 0; i < size; ++i) move(column[in_rows[i]], plane[in_grid[i]], last[i]);
      }
    });
  });
}

}  // namespace

void write_dense(const DenseArgs& args, const Context& context) {
  const CellLayout layout = checked_layout(args);
  kDenseChecks.dense("the grid", args.grid);
  kDenseChecks.writable("the grid", args.grid, {args.rows, args.indices});
  if (args.grid.device != kOnHost) {
    return cuda::write_dense(gpu::OpenQueue(kDenseChecks, args.grid.device, context.stream), args,
                             layout);
  }
  const SortedCells cells = sort_cells(kDenseChecks, args.indices, layout.extent);
  constexpr int64_t kPieceBytes = 2 << 20;  // A huge page, which one thread then has to itself.
  const int64_t bytes = element_count(args.grid.shape) * size_of(args.grid.dtype);
  const Workers workers(context.executor, bytes / kPieceBytes);
  workers.parallel_for(ceil_div(bytes, kPieceBytes), [&](int64_t piece, int) {
    std::memset(static_cast<std::byte*>(args.grid.data) + piece * kPieceBytes, 0,
                lesser(kPieceBytes, bytes - piece * kPieceBytes));
  });
  for_each_element(args, layout, cells, workers, [](auto feature, auto& cell, bool last) {
    if (last) cell = feature;
  });
}

void read_dense(const DenseArgs& args, const Context& context) {
  const CellLayout layout = checked_layout(args);
  kDenseChecks.writable("features", args.rows, {args.grid, args.indices});
  if (args.grid.device != kOnHost) {
    return cuda::read_dense(gpu::OpenQueue(kDenseChecks, args.grid.device, context.stream), args,
                            layout);
  }
  for_each_element(args, layout, sort_cells(kDenseChecks, args.indices, layout.extent),
                   Workers(context.executor, element_count(args.rows.shape) >> 14),
                   [](auto& feature, auto cell, bool last) { feature = last ? cell : 0; });
}

}  // namespace tilery::ops::sparse_conv3d
