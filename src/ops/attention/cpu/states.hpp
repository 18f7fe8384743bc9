// What prefill and decode share: finding keys, and turning states into results.
#pragma once

#include <numbers>

#include "base/allow_interrupt.hpp"
#include "ops/attention/cpu/kernels.hpp"
#include "simd/floats.hpp"

namespace tilery::TILERY_ISA {

using namespace ops::attention;

// Two weights, as bfloat16, in each lane.
TILERY_INLINE U32 round_into_pairs(F32 low, F32 high) {
  return (bits_as<U32>(low) + 0x8000) >> 16 | ((bits_as<U32>(high) + 0x8000) & 0xffff0000);
}

// Calls visit(T{}) with the C++ type of the cache's elements.
template <class Visit>
TILERY_INLINE void with_cache_type(const Job& job, const Visit& visit) {
  if (job.cache_dtype == DType::int8) return visit(int8_t{});
  with_float_type(job.cache_dtype, visit);
}

// Walks a request's keys in order, paged or not, with one division for the whole walk.
class KeyWalk {
 public:
  KeyWalk(const Job& job, int64_t first_key)
      : job_(&job),
        slot_(job.pages.data != nullptr ? (job.key_base + first_key) / job.page_size : 0),
        token_(job.key_base + first_key - slot_ * job.page_size) {}

  TILERY_INLINE Place next() {
    int64_t page = 0;
    if (job_->pages.data != nullptr) {
      if (token_ == job_->page_size) {
        token_ = 0;
        ++slot_;
      }
      page = job_->wide_pages ? *job_->pages.at<int64_t>(slot_, 0)
                              : *job_->pages.at<int32_t>(slot_, 0);
    }
    return {page, token_++};
  }

 private:
  const Job* job_;
  int64_t slot_;
  int64_t token_;
};

// Bit i says whether the explicit mask shows a row key `first + i`. Only `keys` are looked at,
// which must lie within 32 of `first`.
inline uint32_t mask_bits(const Job& job, const uint8_t* row, int64_t first, Range keys) {
  uint64_t bits = 0;
  if (job.scores.mask.key_stride == 1) {
    for (int64_t key = keys.begin; key < keys.end; key += kVectorBytes) {
      const U8 shown = load_up_to<U8>(row + (job.key_base + key), keys.end - key);
      bits |= nonzero_bytes(shown) << (key - first);
    }
  } else {
    for (int64_t key = keys.begin; key < keys.end; ++key) {
      bits |= uint64_t{row[(job.key_base + key) * job.scores.mask.key_stride] != 0}
              << (key - first);
    }
  }
  return static_cast<uint32_t>(bits);
}

struct VectorMath {
  TILERY_INLINE static F32 tanh_of(F32 x) { return tanh(x); }
  TILERY_INLINE static F32 size_of(F32 x) { return abs(x); }
  TILERY_INLINE static F32 less_product(F32 x, F32 a, F32 b) { return multiply_add(-a, b, x); }
};

TILERY_INLINE F32 bias_scores(const Job& job, F32 scores, F32 slopes, I32 ahead) {
  return job.scores.bias<VectorMath>(scores, slopes, to_floats(ahead));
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

[[gnu::noinline]] inline void finish_row(const Job& job, const float* state, int64_t query,
                                         int64_t head) {
  if (job.kept != nullptr) {
    std::memcpy(job.kept_state(query, head), state, row_stride(job.value_dim) * sizeof(float));
    return;
  }
  float peak = state[padded(job.value_dim)];
  float total = state[padded(job.value_dim) + 1];
  const bool blind = total == 0;
  float weight = 1;
  if (job.scores.sinks) {
    const F32 own = splat<F32>(blind ? -kInfinity : peak);
    const F32 sink = splat<F32>(job.sink(head));
    const F32 highest = safe_peak(max(own, sink));
    weight = exp2(own - highest)[0];
    total = total * weight + exp2(sink - highest)[0];
    peak = highest[0];
  }
  const float factor = weight / total;
  with_float_type(job.dtype, [&]<class T>(T) {
    T* out = job.row_in<T>(job.out, query, head);
    for (int64_t j = 0; j < job.value_dim; j += kLanes) {
      store_floats(out + j, blind ? F32{} : load<F32>(state + j) * factor, job.value_dim - j);
    }
  });
  if (job.lse.data == nullptr) return;
  *job.row_in<float>(job.lse, query, head) =
      static_cast<float>(peak * std::numbers::ln2 + __builtin_log(total));
}

// Takes a row's state for `chunk`, one of `chunks`, to wherever it goes next.
inline void deliver_state(const Job& job, const float* state, float* folded, Range chunks,
                          int64_t chunk, int64_t query, int64_t head) {
  const int64_t bytes = row_stride(job.value_dim) * int64_t{sizeof(float)};
  if (job.partial != nullptr) {
    std::memcpy(job.partial_state(chunk, query, head), state, bytes);
  } else if (chunks.size() == 1) {
    finish_row(job, state, query, head);
  } else if (chunk == chunks.begin) {
    std::memcpy(folded, state, bytes);
  } else {
    fold_state(folded, state, job.value_dim);
    if (chunk + 1 == chunks.end) finish_row(job, folded, query, head);
  }
}

}  // namespace tilery::TILERY_ISA
