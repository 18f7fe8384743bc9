// permute and combine. A thread has one unit of one token's row, which it reads, or writes, once.
#include "gpu/numbers.cuh"
#include "gpu/row_threads.cuh"
#include "ops/dispatch_layout/cuda/entries.hpp"

namespace tilery::ops::dispatch_layout::cuda {
namespace {

using namespace gpu;

constexpr Rule kBadPermuteSlot{"permute", "slots", 2,
                               "must be -1, or a row for which sources names that entry"};
constexpr Rule kBadSource{"permute", "sources", 1,
                          "must be -1, or an entry of slots that names that row"};
constexpr Rule kBadCombineSlot{"combine", "slots", 2, "must be a row, or -1 for none"};

constexpr int kMoveThreads = 128;
constexpr int kAtOnce = 8;       // Rows in flight for each thread.
constexpr int kTermsAtOnce = 4;  // More would take the registers of other threads.

struct MoveJob {
  RowThreads<kMoveThreads> threads;
  const std::byte* from;
  int64_t from_stride;  // In bytes.
  std::byte* to;
  int64_t to_stride;
  const int32_t* slots;
  int64_t width;
  int64_t rows;
  Fault* bad_slot;
  int64_t tokens;
  const int32_t* sources = nullptr;
  Fault* bad_source = nullptr;
  Matrix weights{};
};

MoveJob job_for(const TensorView& from, const MutableTensorView& to, const TensorView& slots,
                int64_t rows, int64_t units, const Rule& rule) {
  const int64_t bytes = size_of(from.dtype);
  return {{slots.shape[0], units}, static_cast<const std::byte*>(from.data),
          from.strides[0] * bytes, static_cast<std::byte*>(to.data),
          to.strides[0] * bytes,   static_cast<const int32_t*>(slots.data),
          slots.shape[1],          rows,
          slot_for(rule),          slots.shape[0]};
}

// -1 for none, and less for a bad one.
TILERY_DEVICE int32_t slot_at(const MoveJob& job, int64_t token, int64_t first, int i) {
  const int32_t* slots = job.slots + token * job.width + first;
  const int32_t slot = i < static_cast<int>(job.width - first) ? slots[i] : -1;
  return slot < job.rows ? slot : -2;
}

// Kept apart from the copies, so that their loads need not wait for a branch.
TILERY_DEVICE void check_slots(const MoveJob& job, int64_t token, int64_t unit) {
  for (int64_t choice = unit; choice < job.width; choice += job.threads.units) {
    const int64_t entry = token * job.width + choice;
    const int32_t slot = job.slots[entry];
    const bool sound =
        slot >= 0 && slot < job.rows && (job.sources == nullptr || job.sources[slot] == entry);
    if (slot != -1 && !sound) raise(job.bad_slot, slot, token, choice);
  }
}

template <class Unit>
TILERY_DEVICE void scatter_token(const MoveJob& job, int64_t token, int64_t unit) {
  const Unit value = reinterpret_cast<const Unit*>(job.from + token * job.from_stride)[unit];
  for (int64_t first = 0; first < job.width; first += kAtOnce) {
    int32_t slots[kAtOnce];
    TILERY_UNROLL
    for (int i = 0; i < kAtOnce; ++i) slots[i] = slot_at(job, token, first, i);
    TILERY_UNROLL
    for (int i = 0; i < kAtOnce; ++i) {
      if (slots[i] >= 0) reinterpret_cast<Unit*>(job.to + slots[i] * job.to_stride)[unit] = value;
    }
  }
  check_slots(job, token, unit);
}

// Zeroes those of kAtOnce rows of the result that are padding, and checks the others' sources.
template <class Unit>
TILERY_DEVICE void clear_padding(const MoveJob& job, int64_t first, int64_t unit) {
  int32_t entries[kAtOnce];
  TILERY_UNROLL
  for (int i = 0; i < kAtOnce; ++i) entries[i] = first + i < job.rows ? job.sources[first + i] : 0;
  TILERY_UNROLL
  for (int i = 0; i < kAtOnce; ++i) {
    if (entries[i] == -1) reinterpret_cast<Unit*>(job.to + (first + i) * job.to_stride)[unit] = {};
  }
  for (int64_t row = first + unit; row < lesser(first + kAtOnce, job.rows);
       row += job.threads.units) {
    const int32_t entry = job.sources[row];
    const bool sound = entry >= 0 && entry < job.tokens * job.width && job.slots[entry] == row;
    if (entry == -1 || sound) continue;
    raise(job.bad_source, entry, row);
    auto* spoilt_row = reinterpret_cast<Unit*>(job.to + row * job.to_stride);
    TILERY_UNROLL_BY(1)
    for (int64_t i = 0; i < job.threads.units; ++i) spoilt_row[i] = spoilt<Unit>();
  }
}

template <class Unit>
__global__ void __launch_bounds__(kMoveThreads) permute_rows(const __grid_constant__ MoveJob job) {
  int64_t index = 0;
  int64_t unit = 0;
  if (!job.threads.find(index, unit)) return;
  if (index < job.tokens) scatter_token<Unit>(job, index, unit);
  clear_padding<Unit>(job, index * kAtOnce, unit);
}

// The dtype is looked at once, so that no load waits behind a branch.
TILERY_DEVICE void load_weights(const MoveJob& job, int64_t token, int64_t first,
                                float (&weights)[kTermsAtOnce]) {
  const Matrix& given = job.weights;
  const auto load_as = [&]<class T>(T) {
    const T* from = static_cast<const T*>(given.data);
    int64_t at = token * given.row_stride + first * given.column_stride;
    const int count = given ? static_cast<int>(job.width - first) : 0;
    TILERY_UNROLL
    for (int i = 0; i < kTermsAtOnce; ++i, at += given.column_stride)
      weights[i] = i < count ? widen(from[at]) : 1;
  };
  if (given.dtype == DType::float16) return load_as(Float16{});
  if (given.dtype == DType::bfloat16) return load_as(BFloat16{});
  load_as(float{});
}

// Unit is a Chunk or a T.
template <class T, class Unit>
__global__ void __launch_bounds__(kMoveThreads) add_up_tokens(const __grid_constant__ MoveJob job) {
  constexpr int kLength = std::is_same_v<Unit, Chunk> ? 16 / sizeof(T) : 1;
  int64_t token = 0;
  int64_t unit = 0;
  if (!job.threads.find(token, unit)) return;
  float sums[kLength] = {};
  T values[kLength];
  for (int64_t first = 0; first < job.width; first += kTermsAtOnce) {
    int32_t slots[kTermsAtOnce];
    Unit terms[kTermsAtOnce] = {};
    float weights[kTermsAtOnce];
    TILERY_UNROLL
    for (int i = 0; i < kTermsAtOnce; ++i) slots[i] = slot_at(job, token, first, i);
    TILERY_UNROLL
    for (int i = 0; i < kTermsAtOnce; ++i) {
      if (slots[i] >= 0)
        terms[i] = reinterpret_cast<const Unit*>(job.from + slots[i] * job.from_stride)[unit];
    }
    load_weights(job, token, first, weights);
    TILERY_UNROLL
    for (int i = 0; i < kTermsAtOnce; ++i) {
      const float weight = slots[i] >= 0 ? weights[i] : slots[i] == -1 ? 0 : kNaN;
      memcpy(values, &terms[i], sizeof values);
      TILERY_UNROLL
      for (int j = 0; j < kLength; ++j) sums[j] = fmaf(widen(values[j]), weight, sums[j]);
    }
  }
  TILERY_UNROLL
  for (int j = 0; j < kLength; ++j) values[j] = narrow<T>(sums[j]);
  Unit result;
  memcpy(&result, values, sizeof result);
  reinterpret_cast<Unit*>(job.to + token * job.to_stride)[unit] = result;
  check_slots(job, token, unit);
}

template <class Visit>
void with_row_unit(const TensorView& from, const TensorView& to, const Visit& visit) {
  const int64_t element = size_of(from.dtype);
  const int64_t bytes = row_elements_of(from) * element;
  if (bytes == 0) return;
  with_unit({bytes, address_of(from.data), address_of(to.data), from.strides[0] * element,
             to.strides[0] * element},
            [&](auto unit) { visit(unit, bytes); });
}

}  // namespace

void permute(const Queue& queue, const PermuteArgs& args) {
  with_row_unit(args.x, args.out, [&]<class Unit>(Unit, int64_t bytes) {
    MoveJob job = job_for(args.x, args.out, args.slots, args.out.shape[0],
                          bytes / int64_t{sizeof(Unit)}, kBadPermuteSlot);
    job.sources = static_cast<const int32_t*>(args.sources.data);
    job.bad_source = slot_for(kBadSource);
    job.threads.rows = greater(job.tokens, ceil_div(job.rows, kAtOnce));
    launch(queue, permute_rows<Unit>, job.threads.grid(), job);
  });
}

void combine(const Queue& queue, const CombineArgs& args) {
  with_row_unit(args.rows, args.out, [&]<class Unit>(Unit, int64_t bytes) {
    with_float_type(args.rows.dtype, [&]<class T>(T) {
      using Term = std::conditional_t<std::is_same_v<Unit, Chunk>, Chunk, T>;
      MoveJob job = job_for(args.rows, args.out, args.slots, args.rows.shape[0],
                            bytes / int64_t{sizeof(Term)}, kBadCombineSlot);
      job.weights = args.weights;
      launch(queue, add_up_tokens<T, Term>, job.threads.grid(), job);
    });
  });
}

}  // namespace tilery::ops::dispatch_layout::cuda
