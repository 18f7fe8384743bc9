// Adds up the repeats; then each thread block finds the input rows that its part of the output
// comes from. The work is even, whatever the skew. The gradient adds in the CPU's order.
#include "gpu/numbers.cuh"
#include "gpu/row_threads.cuh"
#include "gpu/sort.hpp"
#include "ops/feeds_repeat/cpu/kernels.hpp"
#include "ops/feeds_repeat/cuda/entries.hpp"

namespace tilery::ops::feeds_repeat::cuda {
namespace {

using namespace gpu;

constexpr Rule kNegative{"feeds_repeat", "repeats", 1, "cannot be negative"};
constexpr Rule kTooMany{"feeds_repeat", "the sum of the repeats", 0, "must be at most output_size"};

constexpr int kThreads = 128;
constexpr int kAtOnce = 4;  // Loads in flight for each thread.

struct ReadRepeat {
  Matrix repeats;
  int64_t* counts;
  Fault* negative;

  TILERY_DEVICE void operator()(int64_t row) const {
    const int64_t count = repeats.integer(row);
    if (count < 0) raise(negative, count, row);
    counts[row] = count < 0 ? kInt64Max : count;  // Too many, which spoils the whole result.
  }
};

struct CheckTotal {
  const int64_t* total;
  int64_t output_size;
  Fault* too_many;

  TILERY_DEVICE void operator()(int64_t /*i*/) const {
    if (*total > output_size) raise(too_many, *total);
  }
};

struct RepeatJob {
  Layout layout;
  const std::byte* feeds;
  int64_t feed_stride;  // In bytes.
  int64_t rows;
  const int64_t* ends;
  std::byte* out;
  int64_t row_bytes;
  int64_t output_size;
  Divisor blocks_of_row;
  Divisor units;  // Of a whole block's row.
};

template <class Unit>
__global__ void __launch_bounds__(kThreads) repeat_block(const __grid_constant__ RepeatJob job) {
  // Both bounds, then each output row's source: null for zeros.
  auto* bounds = reinterpret_cast<int64_t*>(shared_memory());
  const int block = static_cast<int>(blockIdx.x);
  const int64_t first_row = job.blocks_of_row.quotient(block) * job.layout.block_rows;
  const int64_t first_byte = job.blocks_of_row.remainder(block) * job.layout.block_bytes;
  const int rows = static_cast<int>(lesser(job.output_size - first_row, job.layout.block_rows));
  const int bytes = static_cast<int>(lesser(job.row_bytes - first_byte, job.layout.block_bytes));
  if (warp_index() < 2) {
    const int64_t row = first_row + warp_index() * (rows - 1);
    const int64_t found =
        first_where_together(int64_t{0}, job.rows, [&](int64_t i) { return job.ends[i] > row; });
    if (lane_index() == 0) bounds[warp_index()] = found;
  }
  __syncthreads();
  auto* sources = reinterpret_cast<const void**>(bounds + 2);
  for (int row = thread_index(); row < rows; row += kThreads) {
    const int64_t source =
        first_where(bounds[0], bounds[1], [&](int64_t i) { return job.ends[i] > first_row + row; });
    sources[row] = source < job.rows ? job.feeds + source * job.feed_stride + first_byte : nullptr;
  }
  __syncthreads();

  // Rows are cut only if they are alone in their block, so the block's output is all of a piece.
  const int count = rows * bytes / static_cast<int>(sizeof(Unit));
  Unit* out = reinterpret_cast<Unit*>(job.out + first_row * job.row_bytes + first_byte);
  if (job.rows > 0 && job.ends[job.rows - 1] > job.output_size) {
    for (int unit = thread_index(); unit < count; unit += kThreads) out[unit] = spoilt<Unit>();
    return;
  }
  for (int first = thread_index(); first < count; first += kAtOnce * kThreads) {
    Unit values[kAtOnce] = {};
    TILERY_UNROLL
    for (int i = 0; i < kAtOnce; ++i) {
      const int unit = first + i * kThreads;
      const auto* source =
          static_cast<const Unit*>(unit < count ? sources[job.units.quotient(unit)] : nullptr);
      if (source != nullptr) values[i] = source[job.units.remainder(unit)];
    }
    TILERY_UNROLL
    for (int i = 0; i < kAtOnce; ++i) {
      if (first + i * kThreads < count) out[first + i * kThreads] = values[i];
    }
  }
}

template <class T>
struct AddJob {
  const T* copies;
  int64_t copy_stride;
  int64_t output_size;
  const int64_t* ends;
  T* sums;
  RowThreads<kGradThreads> threads;
};

template <class T>
__global__ void __launch_bounds__(kGradThreads) add_block(const __grid_constant__ AddJob<T> job) {
  constexpr bool kWide = std::is_same_v<T, double>;
  using Sum = std::conditional_t<kWide, double, float>;
  int64_t row = 0;
  int64_t element = 0;
  if (!job.threads.find(row, element)) return;
  const bool sound = job.ends[job.threads.rows - 1] <= job.output_size;
  const int64_t end = sound ? job.ends[row] : 0;
  Sum total = sound ? 0 : kNaN;
  for (int64_t first = row > 0 ? job.ends[row - 1] : 0; first < end; first += kChunkCopies) {
    Sum sum = 0;
    for (int64_t copy = first; copy < lesser(first + kChunkCopies, end); ++copy) {
      const T value = job.copies[copy * job.copy_stride + element];
      if constexpr (kWide) {
        sum += value;
      } else {
        sum += widen(value);
      }
    }
    total += sum;
  }
  if constexpr (kWide) {
    job.sums[row * job.threads.units + element] = total;
  } else {
    job.sums[row * job.threads.units + element] = narrow<T>(total);
  }
}

// The output row at which each input row ends.
const int64_t* find_ends(const Execution& execution, const Layout& layout,
                         const TensorView& repeats, int64_t output_size) {
  const int64_t rows = repeats.shape[0];
  auto* ends = execution.common<int64_t>(layout.ends);
  if (rows > 0) {
    for_each(execution, rows, ReadRepeat{{repeats}, ends, slot_for(kNegative)});
    add_up_in_place(execution, ends, rows, execution.common<void>(layout.scan));
    for_each(execution, 1, CheckTotal{ends + rows - 1, output_size, slot_for(kTooMany)});
  }
  return ends;
}

}  // namespace

void add_up_copies(const Execution& execution, const Layout& layout,
                   const FeedsRepeatGradArgs& args) {
  const TensorView& copies = args.grad_out;
  const int64_t* ends = find_ends(execution, layout, args.repeats, copies.shape[0]);
  const auto add = [&]<class T>(T) {
    launch(execution, add_block<T>, {layout.blocks, kGradThreads},
           AddJob<T>{static_cast<const T*>(copies.data),
                     copies.strides[0],
                     copies.shape[0],
                     ends,
                     static_cast<T*>(args.grad_feeds.data),
                     {args.repeats.shape[0], row_elements_of(copies)}});
  };
  if (copies.dtype == DType::float64) return add(double{});
  with_float_type(copies.dtype, add);
}

void repeat(const Execution& execution, const Layout& layout, const FeedsRepeatArgs& args) {
  const int64_t element = size_of(args.feeds.dtype);
  const int64_t rows = args.feeds.shape[0];
  const int64_t* ends = find_ends(execution, layout, args.repeats, args.output_size);
  if (layout.blocks == 0) return;
  const int64_t row_bytes = row_elements_of(args.feeds) * element;
  const int64_t stride = args.feeds.strides[0] * element;
  with_unit({row_bytes, stride, address_of(args.feeds.data), address_of(args.out.data)},
            [&]<class Unit>(Unit) {
              launch(execution, repeat_block<Unit>,
                     {layout.blocks, kThreads, 8 * (2 + layout.block_rows)},
                     RepeatJob{layout, static_cast<const std::byte*>(args.feeds.data), stride, rows,
                               ends, static_cast<std::byte*>(args.out.data), row_bytes,
                               args.output_size, Divisor(ceil_div(row_bytes, layout.block_bytes)),
                               Divisor(layout.block_bytes / int64_t{sizeof(Unit)})});
            });
}

}  // namespace tilery::ops::feeds_repeat::cuda
