// A warp takes one entry of `slots`, or one row of padding. Nothing is added to, so there are no
// atomics.
#include "gpu/numbers.cuh"
#include "ops/dispatch_layout/cuda/entries.hpp"

namespace tilery::ops::dispatch_layout::cuda {
namespace {

using namespace gpu;

constexpr Rule kBadSlot{"combine_grad", "slots", 2,
                        "must be -1, or a row for which sources names that entry"};
constexpr Rule kBadSource{"combine_grad", "sources", 1,
                          "must be -1, or an entry of slots that names that row"};

constexpr int kThreads = 128;

template <class T>
struct Rows {
  T* first = nullptr;
  int64_t stride = 0;

  TILERY_DEVICE T* operator[](int64_t row) const { return first + row * stride; }
};

template <class T>
struct GradJob {
  Rows<const T> grad_out;
  const int32_t* slots;
  const int32_t* sources;
  int64_t entries, width, row_count, size;
  Fault* bad_slot;
  Fault* bad_source;
  Matrix weights;
  Rows<T> grad_rows{};
  Rows<const T> rows{};
  void* grad_weights = nullptr;
  DType weight_dtype = DType::float32;
};

template <class T>
TILERY_DEVICE void write_row(const GradJob<T>& job, int64_t row) {
  const int64_t entry = job.sources[row];
  const bool sound = entry >= 0 && entry < job.entries && job.slots[entry] == row;
  if (!sound && entry != -1 && lane_index() == 0) raise(job.bad_source, entry, row);
  const float weight = sound ? job.weights.number(entry / job.width, entry % job.width) : 0;
  const float otherwise = entry == -1 ? 0 : kNaN;
  const T* grad = job.grad_out[sound ? entry / job.width : 0];
  for (int64_t i = lane_index(); i < job.size; i += kWarp)
    job.grad_rows[row][i] = narrow<T>(sound ? fmaf(widen(grad[i]), weight, 0) : otherwise);
}

template <class T>
TILERY_DEVICE void write_weight(const GradJob<T>& job, int64_t entry) {
  const int64_t row = job.slots[entry];
  const bool sound = row >= 0 && row < job.row_count && job.sources[row] == entry;
  if (!sound && row != -1 && lane_index() == 0)
    raise(job.bad_slot, row, entry / job.width, entry % job.width);
  if (job.grad_weights == nullptr) return;
  float sum = sound || row == -1 ? 0 : kNaN;
  const T* grad = job.grad_out[entry / job.width];
  for (int64_t i = lane_index(); sound && i < job.size; i += kWarp)
    sum = fmaf(widen(grad[i]), widen(job.rows[row][i]), sum);
  for (int step = 1; step < kWarp; step *= 2) sum += __shfl_xor_sync(kAllLanes, sum, step);
  if (lane_index() == 0) store_float(job.weight_dtype, job.grad_weights, entry, sum);
}

template <class T>
__global__ void __launch_bounds__(kThreads) differentiate(const __grid_constant__ GradJob<T> job) {
  const int64_t index = int64_t{blockIdx.x} * (kThreads / kWarp) + warp_index();
  if (index < job.entries) write_weight(job, index);
  if (index < job.row_count && job.grad_rows.first != nullptr) write_row(job, index);
}

}  // namespace

void combine_grad(const Queue& queue, const CombineGradArgs& args) {
  with_float_type(args.grad_out.dtype, [&]<class T>(T) {
    GradJob<T> job{{static_cast<const T*>(args.grad_out.data), args.grad_out.strides[0]},
                   static_cast<const int32_t*>(args.slots.data),
                   static_cast<const int32_t*>(args.sources.data),
                   element_count(args.slots.shape),
                   args.slots.shape[1],
                   args.sources.shape[0],
                   row_elements_of(args.grad_out),
                   slot_for(kBadSlot),
                   slot_for(kBadSource),
                   args.weights};
    if (args.grad_rows)
      job.grad_rows = {static_cast<T*>(args.grad_rows->data), args.grad_rows->strides[0]};
    if (args.grad_weights && args.rows) {
      job.rows = {static_cast<const T*>(args.rows->data), args.rows->strides[0]};
      job.grad_weights = args.grad_weights->data;
      job.weight_dtype = args.grad_weights->dtype;
    }
    launch(queue, differentiate<T>,
           {ceil_div(greater(job.entries, job.row_count), kThreads / kWarp), kThreads}, job);
  });
}

}  // namespace tilery::ops::dispatch_layout::cuda
