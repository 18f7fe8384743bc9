// What prefill and decode share: finding keys, and turning states into results.
#pragma once

#include <numbers>

#include "ops/attention/cpu/kernels.hpp"
#include "simd/floats.hpp"

namespace tilery::TILERY_ISA {

using namespace ops::attention;

// Walks a request's keys in order, paged or not, with one division for the whole walk.
class KeyWalk {
 public:
  KeyWalk(const Job& job, int64_t first_key)
      : job_(job),
        slot_(job.pages.data != nullptr ? first_key / job.page_size : 0),
        token_(first_key - slot_ * job.page_size) {}

  struct Key {
    const std::byte* k;
    const std::byte* v;
  };

  // The rows of KV head 0.
  TILERY_INLINE Key next() {
    int64_t page = 0;
    if (job_.pages.data != nullptr) {
      if (token_ == job_.page_size) {
        token_ = 0;
        ++slot_;
      }
      page =
          job_.wide_pages ? *job_.pages.at<int64_t>(slot_, 0) : *job_.pages.at<int32_t>(slot_, 0);
    }
    const int64_t token = token_++;
    return {job_.k.at<std::byte>(token, 0) + page * job_.k.page_step,
            job_.v.at<std::byte>(token, 0) + page * job_.v.page_step};
  }

 private:
  const Job& job_;
  int64_t slot_;
  int64_t token_;
};

// Hides the scores of one row, `stride` floats apart, that the explicit mask hides.
inline void apply_mask(const Job& job, int64_t query, int64_t head, Range keys, float* scores,
                       int64_t stride) {
  const uint8_t* visible = job.mask.at<uint8_t>(query, head);
  for (int64_t key = keys.begin; key < keys.end; ++key, scores += stride) {
    *scores = visible[key * job.mask.page_step] != 0 ? *scores : -kInfinity;
  }
}

// What to subtract from scores. A row that has seen no key must not compute -inf - -inf.
TILERY_INLINE F32 safe_peak(F32 peak) { return peak == -kInfinity ? F32{} : peak; }

[[gnu::noinline]] inline void fold_state(float* folded, const float* state, int64_t value_dim) {
  const int64_t peak = padded(value_dim);
  const int64_t total = peak + 1;
  // Folding with an empty state changes no bit, so tiles may skip chunks that a row cannot see.
  if (state[total] == 0) return;
  if (folded[total] == 0) {
    std::memcpy(folded, state, row_stride(value_dim) * sizeof(float));
    return;
  }
  const F32 highest = max(splat<F32>(folded[peak]), splat<F32>(state[peak]));
  const F32 old_weight = exp2(folded[peak] - highest);
  const F32 new_weight = exp2(state[peak] - highest);
  for (int64_t j = 0; j < value_dim; j += kLanes) {
    store(folded + j,
          multiply_add(load<F32>(state + j), new_weight, load<F32>(folded + j) * old_weight));
  }
  folded[total] = folded[total] * old_weight[0] + state[total] * new_weight[0];
  folded[peak] = highest[0];
}

template <class T>
void finish_row(const Job& job, const float* state, int64_t query, int64_t head) {
  const float peak = state[padded(job.value_dim)];
  const float total = state[padded(job.value_dim) + 1];
  T* out = job.out.at<T>(query, head);
  const float inverse = 1 / total;
  for (int64_t j = 0; j < job.value_dim; j += kLanes) {
    store_floats(out + j, total == 0 ? F32{} : load<F32>(state + j) * inverse, job.value_dim - j);
  }
  if (job.lse.data == nullptr) return;
  *job.lse.at<float>(query, head) =
      static_cast<float>(peak * std::numbers::ln2 + __builtin_log(total));
}

// Takes a row's state for `chunk`, one of `chunks`, to wherever it goes next.
template <class T>
void deliver_state(const Job& job, const float* state, float* folded, Range chunks, int64_t chunk,
                   int64_t query, int64_t head) {
  const int64_t bytes = row_stride(job.value_dim) * int64_t{sizeof(float)};
  if (job.partial != nullptr) {
    std::memcpy(job.partial_state(chunk, query, head), state, bytes);
  } else if (chunks.size() == 1) {
    finish_row<T>(job, state, query, head);
  } else if (chunk == chunks.begin) {
    std::memcpy(folded, state, bytes);
  } else {
    fold_state(folded, state, job.value_dim);
    if (chunk + 1 == chunks.end) finish_row<T>(job, folded, query, head);
  }
}

}  // namespace tilery::TILERY_ISA
