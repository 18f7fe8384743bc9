// lut_linear's first kernel. It takes the outliers out of x, and rounds the rest to int8, with a
// scale for each span.
#pragma once

#include "gpu/execution.hpp"
#include "ops/lut_matmul/cuda/outliers.cuh"
#include "ops/lut_matmul/cuda/scaling.cuh"

namespace tilery::ops::lut_matmul::cuda {

// In the workspace. See Layout.
struct RoundedX {
  uint32_t* codes;
  float* scales;
  int32_t* sums;
  int64_t m;
  int64_t span_stride;
  Outliers outliers;

  TILERY_DEVICE int64_t place_of(int64_t span, int64_t row) const {
    return span * span_stride + row;
  }
};

struct RoundingJob {
  PaddedDepth form;
  const void* x;
  RowFinder rows;
  const int32_t* order;
  bool in_chunks;
  uint32_t row_parts;
  float span_share;
  RoundedX to;
};

struct RoundingRoom {
  SearchRoom search;
  int counts[kRoundingWarps * kWarp];
};

// One row, for one thread block.
template <class T>
class RowRounder {
 public:
  TILERY_DEVICE RowRounder(const RoundingJob& job, int64_t row)
      : job_(job), row_(row), x_(static_cast<const T*>(job.x) + job.rows(row)) {}

  // In the order of memory.
  template <class Visit>
  TILERY_DEVICE void for_each_magnitude(const Visit& visit) const {
    TILERY_UNROLL_BY(2)
    for (int64_t k = thread_index() * 4; k < job_.form.k; k += blockDim.x * 4) {
      for (const T value : quad_in_memory(k).values) visit(magnitude_bits(widen(value)));
    }
  }

  // Their order follows from the row alone.
  TILERY_DEVICE void list_outliers(const Cut& cut, int* room) const {
    if (thread_index() == 0) job_.to.outliers.set_count(row_, cut.count);
    if (cut.count == 0) return;
    int slot = 0;
    // The first pass counts this thread's, and the second stores them.
    TILERY_UNROLL_BY(1)
    for (int pass = 0; pass < 2; ++pass) {
      if (pass == 1) slot = scan_block(slot, room) - slot;
      TILERY_UNROLL_BY(1)
      for (int64_t depth = thread_index(); depth < job_.form.slabs * kSlabDepth;
           depth += blockDim.x) {
        const int64_t k = job_.form.k_at(depth);
        const float value = widen(value_for(k));
        if (magnitude_bits(value) <= cut.kept) continue;
        // Only an order that names a k twice could find more than the search did.
        if (pass == 1 && slot < cut.count)
          job_.to.outliers.at(slot, row_) = {depth, static_cast<int32_t>(k), value};
        ++slot;
      }
    }
    const int found = room[blockDim.x - 1];
    if (thread_index() == 0 && found < cut.count) job_.to.outliers.set_count(row_, found);
  }

  // By one warp.
  TILERY_DEVICE void round_slab(int64_t slab, const Cut& cut) const {
    const PaddedDepth& form = job_.form;
    const int64_t depth = slab * kSlabDepth + lane_index() * 4;
    Quad quad;
    if (job_.order == nullptr && !form.pads_groups()) {
      quad = quad_in_memory(depth);
    } else {
      TILERY_UNROLL
      for (int i = 0; i < 4; ++i) quad.values[i] = value_for(form.k_at(depth + i));
    }

    // NaN wins, and reaches the result through the scale.
    uint32_t largest = 0;
    const auto raise_to = [&](uint32_t bits) { largest = bits > largest ? bits : largest; };
    for (T& value : quad.values) {
      if (magnitude_bits(widen(value)) > cut.kept) value = T{};
      raise_to(magnitude_bits(widen(value)));
    }
    const int lanes = kWarp / form.spans;
    for (int gap = 1; gap < lanes; gap *= 2) raise_to(__shfl_xor_sync(kAllLanes, largest, gap));
    float scale = __uint_as_float(largest) * (1.0F / 127);
    if (scale < 0x1p-120F) scale = 0x1p-120F;  // A smaller one would have no finite inverse.

    const float inverse = 1 / scale;
    uint32_t word = 0;
    TILERY_UNROLL
    for (int i = 0; i < 4; ++i) {
      word |= (__float_as_uint(widen(quad.values[i]) * inverse + kFloatBias) & 0xff) << 8 * i;
    }
    job_.to.codes[(row_ * form.slabs + slab) * kWarp + lane_index()] = word;
    int32_t sum = __dp4a(static_cast<int32_t>(word), 0x01010101, 0);
    for (int gap = 1; gap < lanes; gap *= 2) sum += __shfl_xor_sync(kAllLanes, sum, gap);
    if (lane_index() % lanes != 0) return;
    const int64_t place = job_.to.place_of(slab * form.spans + lane_index() / lanes, row_);
    job_.to.scales[place] = scale;
    job_.to.sums[place] = sum;
  }

 private:
  struct alignas(4 * sizeof(T)) Quad {
    T values[4];
  };

  // Zeros follow the row.
  TILERY_DEVICE Quad quad_in_memory(int64_t k) const {
    if (job_.in_chunks && k < job_.form.k) return *reinterpret_cast<const Quad*>(x_ + k);
    Quad quad{};
    TILERY_UNROLL
    for (int i = 0; i < 4; ++i) {
      if (k + i < job_.form.k) quad.values[i] = x_[k + i];
    }
    return quad;
  }

  // What the codes at k are multiplied by. An order in borrowed bytes has not been checked.
  TILERY_DEVICE T value_for(int64_t k) const {
    if (k >= 0 && job_.order != nullptr) k = job_.order[k];
    return k >= 0 && k < job_.form.k ? x_[k] : T{};
  }

  const RoundingJob& job_;
  int64_t row_;
  const T* x_;
};

// With few rows, several thread blocks share a row's slabs. Each searches the whole row and finds
// the same cut, which spares a launch.
template <class T>
__global__ void __launch_bounds__(kRoundingWarps* kWarp)
    round_rows(const __grid_constant__ RoundingJob job) {
  auto& room = *reinterpret_cast<RoundingRoom*>(shared_memory());
  const RowRounder<T> row(job, blockIdx.x / job.row_parts);
  const int64_t part = blockIdx.x % job.row_parts;
  const int64_t warps = blockDim.x / kWarp;
  let_next_kernel_start();
  wait_for_last_kernel();
  const Cut cut = find_cut([&](const auto& visit) { row.for_each_magnitude(visit); },
                           job.span_share, room.search);
  if (part == 0) row.list_outliers(cut, room.counts);
  TILERY_UNROLL_BY(1)
  for (int64_t slab = part * warps + warp_index(); slab < job.form.slabs;
       slab += job.row_parts * warps) {
    row.round_slab(slab, cut);
  }
}

// `order` is on the device, or null.
inline RoundedX round_x(const Execution& execution, const Layout& layout, const TensorView& x,
                        const PaddedDepth& form, const int32_t* order, bool starts_early) {
  const int64_t m = element_count(leading_axes(x.shape));
  const int64_t span = lesser(kSlabDepth / form.spans, form.group_k);
  const RoundingJob job{
      .form = form,
      .x = x.data,
      .rows = {x, x.rank() - 1},
      .order = order,
      .in_chunks = is_in_chunks(x),
      .row_parts = static_cast<uint32_t>(layout.row_parts),
      .span_share = static_cast<float>(span) / static_cast<float>(greater(form.k, 1)),
      .to = {.codes = execution.common<uint32_t>(layout.x),
             .scales = execution.common<float>(layout.x_scales),
             .sums = execution.common<int32_t>(layout.x_sums),
             .m = m,
             .span_stride = round_up(m, 4),
             .outliers = {execution.common<uint8_t>(layout.outlier_counts),
                          execution.common<Outlier>(layout.outliers), m}}};
  // The search adds floats thread by thread, so the number of threads must not follow M.
  const int threads = static_cast<int>(lesser(form.slabs, kRoundingWarps)) * kWarp;
  with_float_type(x.dtype, [&]<class T>(T) {
    launch(execution, round_rows<T>,
           {m * layout.row_parts, threads, sizeof(RoundingRoom), starts_early}, job);
  });
  return job.to;
}

}  // namespace tilery::ops::lut_matmul::cuda
