#include "ops/sparse_conv3d/grid.hpp"

#include "base/elements.hpp"
#include "ops/sparse_conv3d/keys.hpp"
#include "ops/sparse_conv3d/sort.hpp"

namespace tilery::ops::sparse_conv3d {
namespace {

int64_t checked_cells(const Checks& checks, const Dims& extent) {
  const int64_t cells = element_count(extent);
  checks.require(cells <= int64_t{1} << KeyFormat::kMaxBits, "the batch of grids is ", extent,
                 ", but may have at most 2^", KeyFormat::kMaxBits, " cells");
  return cells;
}

// A tap moves cells without changing their order, so its outputs are found by one pass over them.
class GridPairFinder {
 public:
  GridPairFinder(const TensorView& indices, const GridGeometry& geometry)
      : indices_(indices), axes_(geometry.axes) {
    std::vector<int64_t> extent{geometry.batch_size};
    for (const SparseGeometry& axis : axes_) {
      extent.push_back(axis.spatial_shape[2]);
      out_extent_.push_back(out_shape_of(axis)[2]);
      taps_ = saturating_product(taps_, axis.kernel_size[2]);
    }
    kMapChecks.in_range("the number of taps", taps_, 1, kMaxTaps);
    in_ = sort_cells(kMapChecks, indices, Dims(extent));
    out_extent_.insert(out_extent_.begin(), geometry.batch_size);
    checked_cells(kMapChecks, Dims(out_extent_));
  }

  GridPairs find() const {
    GridPairs found{Dims(std::span(out_extent_).subspan(1)), {}, {taps_, indices_.shape[0]}};
    if (axes_.front().submanifold) {
      pair_inputs(found.table);
    } else {
      pair_with_new_outputs(found);
    }
    return found;
  }

 private:
  // Calls visit(row, the number of the cell that it feeds) in ascending order.
  template <class Visit>
  void for_each_moved(int64_t tap, const Visit& visit) const {
    allow_interrupt();
    std::vector<int64_t> reaches(axes_.size());
    for (int64_t axis = std::ssize(axes_) - 1; axis >= 0; --axis) {
      const SparseGeometry& along = axes_[axis];
      const int64_t size = along.kernel_size[2];
      reaches[axis] = tap % size * along.dilation[2] -
                      (along.submanifold ? size / 2 * along.dilation[2] : along.padding[2]);
      tap /= size;
    }
    for (const int32_t row : in_.rows) {
      int64_t number = integer_at(indices_, row, 0);
      for (size_t axis = 0; axis < axes_.size() && number >= 0; ++axis) {
        const int64_t stride = axes_[axis].stride[2];
        const int64_t from = integer_at(indices_, row, axis + 1);
        int64_t to = axes_[axis].transposed ? from * stride + reaches[axis] : from - reaches[axis];
        if (!axes_[axis].transposed && stride > 1) to = to % stride == 0 ? to / stride : -1;
        number = to >= 0 && to < out_extent_[axis + 1] ? number * out_extent_[axis + 1] + to : -1;
      }
      if (number >= 0) visit(row, number);
    }
  }

  // Opposite taps share their pairs, as in map_submanifold.cpp.
  void pair_inputs(PairTable& table) const {
    for (int64_t row = 0; row < table.room; ++row) table.add(taps_ / 2, row, row);
    for (int64_t tap = 0; tap < taps_ / 2; ++tap) {
      int64_t at = 0;
      for_each_moved(tap, [&](int64_t row, int64_t number) {
        while (at < table.room && in_.numbers[at] < number) ++at;
        if (at == table.room || in_.numbers[at] != number) return;
        table.add(tap, row, in_.rows[at]);
        table.add(taps_ - 1 - tap, in_.rows[at], row);
      });
    }
  }

  void pair_with_new_outputs(GridPairs& found) const {
    std::vector<int64_t> outputs;
    for (int64_t tap = 0; tap < taps_; ++tap)
      for_each_moved(tap, [&](int64_t, int64_t number) { outputs.push_back(number); });
    std::ranges::sort(outputs);
    // NOLINTNEXTLINE(modernize-use-ranges): clang 14 cannot compile libstdc++'s subrange.
    outputs.erase(std::unique(outputs.begin(), outputs.end()), outputs.end());
    for (int64_t tap = 0; tap < taps_; ++tap) {
      int64_t at = 0;
      for_each_moved(tap, [&](int64_t row, int64_t number) {
        while (outputs[at] < number) ++at;
        found.table.add(tap, row, at);
      });
    }
    const int64_t columns = std::ssize(out_extent_);
    found.out_indices.resize(outputs.size() * columns);
    for (int64_t row = 0; row < std::ssize(outputs); ++row) {
      for (int64_t column = columns - 1, number = outputs[row]; column >= 0; --column) {
        found.out_indices[row * columns + column] =
            static_cast<int32_t>(number % out_extent_[column]);
        number /= out_extent_[column];
      }
    }
  }

  const TensorView& indices_;
  const std::vector<SparseGeometry>& axes_;
  std::vector<int64_t> out_extent_;  // The batch first.
  int64_t taps_ = 1;
  SortedCells in_;
};

[[noreturn]] void refuse_cell(const Checks& checks, const TensorView& indices, int64_t row,
                              int column, int64_t size) {
  std::vector<int64_t> cell(indices.shape[1]);
  for (int64_t i = 0; i < std::ssize(cell); ++i) cell[i] = integer_at(indices, row, i);
  constexpr std::array kNames{"w", "h", "d", "t"};
  checks.fail("indices[", row, "] is ", Dims(cell), ", but ",
              column == 0 ? "batch" : kNames.at(cell.size() - 1 - column), " must be 0 to ",
              size - 1);
}

}  // namespace

void check_grid_indices(const Checks& checks, const TensorView& indices, int64_t axes) {
  checks.in_range("the number of the grid's axes", axes, 1, 4);
  check_indices(checks, indices, 1 + axes);
}

SortedCells sort_cells(const Checks& checks, const TensorView& indices, const Dims& extent) {
  check_grid_indices(checks, indices, extent.size() - 1);
  const auto cells = static_cast<uint64_t>(checked_cells(checks, extent));
  const int64_t count = indices.shape[0];
  SortedCells sorted{std::vector<int64_t>(count), std::vector<int32_t>(count)};
  for (int64_t row = 0; row < count; ++row) {
    for (int column = 0; column < extent.size(); ++column) {
      const int64_t at = integer_at(indices, row, column);
      if (at < 0 || at >= extent[column]) refuse_cell(checks, indices, row, column, extent[column]);
      sorted.numbers[row] = sorted.numbers[row] * extent[column] + at;
    }
  }
  const KeySort sort(count, static_cast<int>(std::bit_width(cells)));
  ThreadWorkspace workspace;
  sort.run(sorted.numbers.data(), count, workspace.take(sort.scratch_bytes()).data(),
           [&, next = int64_t{0}](int64_t number, int64_t row) mutable {
             sorted.numbers[next] = number;
             sorted.rows[next++] = static_cast<int32_t>(row);
           });
  return sorted;
}

GridPairs find_grid_pairs(const TensorView& indices, const GridGeometry& geometry) {
  check_grid_indices(Checks(kMapChecks.op()), indices, std::ssize(geometry.axes));
  kMapChecks.in_range("batch_size", geometry.batch_size, 0, kInt32Max);
  return GridPairFinder(indices, geometry).find();
}

}  // namespace tilery::ops::sparse_conv3d
