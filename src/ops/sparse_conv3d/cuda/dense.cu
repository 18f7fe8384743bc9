// Rows are sorted by their cells, so that the last of each cell is known with no atomics.
#include "gpu/numbers.cuh"
#include "gpu/sort.hpp"
#include "ops/sparse_conv3d/cuda/entries.hpp"

namespace tilery::ops::sparse_conv3d::cuda {
namespace {

using namespace gpu;

constexpr Rule kOutside{"dense", "indices", 2, "must be inside the batch and the grid"};
constexpr uint64_t kNoCell = ~uint64_t{0};

struct Cells {
  Cells(const TensorView& given, const CellLayout& layout)
      : indices(given), axes(layout.extent.size()), channel_stride(layout.channel_stride) {
    std::ranges::copy(layout.extent, extent);
    std::ranges::copy(layout.strides, strides);
  }

  Matrix indices;
  int axes;
  int64_t channel_stride;
  int64_t extent[Dims::kMaxRank]{};
  int64_t strides[Dims::kMaxRank]{};
};

struct NumberCell {
  Cells cells;
  uint64_t* numbers;
  int32_t* rows;
  Fault* outside;

  TILERY_DEVICE void operator()(int64_t row) const {
    uint64_t number = 0;
    for (int axis = 0; axis < cells.axes && number != kNoCell; ++axis) {
      const int64_t at = cells.indices.integer(row, axis);
      number = at >= 0 && at < cells.extent[axis] ? number * cells.extent[axis] + at : kNoCell;
      if (number == kNoCell) raise(outside, at, row, axis);
    }
    numbers[row] = number;
    rows[row] = static_cast<int32_t>(row);
  }
};

// Neighbouring threads have neighbouring cells of one channel.
template <class T>
struct MoveElement {
  Cells cells;
  const uint64_t* numbers;
  const int32_t* rows;
  int64_t count;
  T* features;
  int64_t row_stride;
  int64_t column_stride;
  T* grid;
  bool to_grid;

  TILERY_DEVICE void operator()(int64_t i) const {
    const int64_t at = i % count;
    const int64_t channel = i / count;
    T& feature = features[rows[at] * row_stride + channel * column_stride];
    if (numbers[at] == kNoCell || (at + 1 < count && numbers[at + 1] == numbers[at])) {
      if (!to_grid) feature = numbers[at] == kNoCell ? static_cast<T>(kNoCell) : 0;
      return;
    }
    T* cell = grid + channel * cells.channel_stride;
    for (int axis = 0; axis < cells.axes; ++axis)
      cell += cells.indices.integer(rows[at], axis) * cells.strides[axis];
    if (to_grid) {
      *cell = feature;
    } else {
      feature = *cell;
    }
  }
};

void move_rows(const Queue& queue, const DenseArgs& args, const CellLayout& layout, bool to_grid) {
  const int64_t count = args.rows.shape[0];
  if (count == 0) return;
  const Cells cells(args.indices, layout);
  const Array<uint64_t> numbers(queue, 2 * count);  // Each as given, and then sorted.
  const Array<int32_t> rows(queue, 2 * count);
  for_each(queue, count, NumberCell{cells, numbers.data(), rows.data(), slot_for(kOutside)});
  sort_pairs(queue, numbers.data(), rows.data(), static_cast<int32_t>(count), 64,
             numbers.data() + count, rows.data() + count);
  with_element_of(size_of(args.rows.dtype), [&]<class T>(T) {
    for_each(queue, element_count(args.rows.shape),
             MoveElement<T>{cells, numbers.data() + count, rows.data() + count, count,
                            static_cast<T*>(args.rows.data), args.rows.strides[0],
                            args.rows.strides[1], static_cast<T*>(args.grid.data), to_grid});
  });
}

}  // namespace

void write_dense(const Queue& queue, const DenseArgs& args, const CellLayout& layout) {
  const int64_t bytes = element_count(args.grid.shape) * size_of(args.grid.dtype);
  with_unit({bytes, address_of(args.grid.data)}, [&]<class Unit>(Unit) {
    for_each(queue, bytes / int64_t{sizeof(Unit)},
             Fill<Unit>{static_cast<Unit*>(args.grid.data), {}});
  });
  move_rows(queue, args, layout, true);
}

void read_dense(const Queue& queue, const DenseArgs& args, const CellLayout& layout) {
  move_rows(queue, args, layout, false);
}

}  // namespace tilery::ops::sparse_conv3d::cuda
