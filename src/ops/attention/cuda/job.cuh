// What attention's kernels are given, and the rules that they share. Scores are in units of log2.
#pragma once

#include <numbers>

#include "gpu/numbers.cuh"
#include "ops/attention/cuda/memory.hpp"
#include "ops/attention/rows.hpp"
#include "ops/attention/scores.hpp"
#include "tilery/attention.hpp"

namespace tilery::ops::attention::cuda {

using namespace gpu;

inline constexpr float kLog2E = std::numbers::log2e_v<float>;
inline constexpr float kNothing = -std::numeric_limits<float>::infinity();

struct Pages {
  Matrix table;  // Absent if the cache is not paged.
  Divisor size;
  int64_t count = 0;
  Fault* bad_page = nullptr;

  // Turns a request's token into a page's. False if the table names no page of the cache.
  TILERY_DEVICE bool find(int request, int64_t& outer, int& token) const {
    if (!table) return true;
    const int slot = size.quotient(token);
    token -= slot * size.value();
    outer = table.integer(request, slot);
    if (outer >= 0 && outer < count) return true;
    raise(bad_page, outer, request, slot);
    return false;
  }
};

struct Job {
  Rows q, k, v, out, lse;  // lse.data may be null.
  Rows k_scale, v_scale;   // For an int8 cache.
  Pages pages;
  const Request* requests = nullptr;
  float* states = nullptr;
  Notes* notes = nullptr;
  Cuts cuts;
  Divisor group;
  int batch = 0;
  int head_dim = 0;
  int value_dim = 0;
  DType dtype = DType::float16;
  DType cache_dtype = DType::float16;
  bool q_packed = false;
  bool kv_packed = false;
  Scores scores;

  // If not, the scale can wait until the exponential, which takes it for nothing.
  constexpr bool edits_scores() const {
    return scores.are_biased() || scores.mask || scores.scale < 1e-20F;
  }
};

struct Keys {
  int begin = 0;
  int end = 0;
};

struct LaneMath {
  TILERY_DEVICE static float tanh_of(float x) { return tanhf(x); }
  TILERY_DEVICE static float size_of(float x) { return fabsf(x); }
  TILERY_DEVICE static float less_product(float x, float a, float b) { return x - a * b; }
};

struct Task : PlacedRequest {
  // Of the request to which item `index` of some kind of work belongs. A whole warp asks.
  TILERY_DEVICE static Task holding(const Job& job, int64_t Work::* kind, int64_t index) {
    const int request = first_where_together(
        0, job.batch - 1, [&](int i) { return job.requests[i + 1].before.*kind > index; });
    const Request& own = job.requests[request];
    return {{own, request, static_cast<int>(job.scores.reach.diagonal(own.q_len, own.kv_len)),
             job.q_packed ? own.before.queries : request,
             job.kv_packed ? own.before.keys : request}};
  }

  TILERY_DEVICE Keys seen_by(const Job& job, int query) const {
    const int64_t middle = int64_t{query} + diagonal;
    return {static_cast<int>(clamp(middle - job.scores.reach.left, kv_start, kv_len)),
            static_cast<int>(clamp(middle + job.scores.reach.right + 1, kv_start, kv_len))};
  }

  // Null if the page is bad.
  template <class T = std::byte>
  TILERY_DEVICE const T* cached(const Job& job, const Rows& rows, int key, int kv_head) const {
    int64_t outer = kv_outer;
    return job.pages.find(request, outer, key) ? rows.at<T>(outer, key, kv_head) : nullptr;
  }

  // For tensor cores, whose rows all fit the one of NaN.
  TILERY_DEVICE const std::byte* cached_or_nan(const Job& job, const Rows& rows, int key,
                                               int kv_head) const {
    const std::byte* row = cached(job, rows, key, kv_head);
    return row != nullptr ? row : reinterpret_cast<const std::byte*>(job.notes->nan_row);
  }

  TILERY_DEVICE float term_of(const HeadTerms& terms, int head, float if_absent) const {
    return terms ? load_float(terms.dtype, terms.data, terms.index(request, head)) * kLog2E
                 : if_absent;
  }

  // For a key that the query's window holds.
  TILERY_DEVICE float score_of(const Job& job, float dot, int query, int head, int key) const {
    const Scores& scores = job.scores;
    const float score = scores.bias<LaneMath>(dot * scores.scale, term_of(scores.slopes, head, 0),
                                              static_cast<float>(int64_t{key} - query - diagonal));
    if (!scores.mask) return score;
    return scores.mask.row(request, head, query)[key * scores.mask.key_stride] != 0 ? score
                                                                                    : kNothing;
  }

  // Adds the sink, writes the lse if asked to, and returns what the row's sums are multiplied by.
  TILERY_DEVICE float finish(const Job& job, int query, int head, float peak, float total,
                             bool writes_lse) const {
    const float sink = term_of(job.scores.sinks, head, kNothing);
    const float highest = fmaxf(peak, sink);
    const float base = highest == kNothing ? 0 : highest;
    const float shrink = exp2f(peak - base);
    const float all = fmaf(total, shrink, exp2f(sink - base));
    if (writes_lse && job.lse.data != nullptr) {
      *job.lse.at<float>(q_outer, query, head) = (base + log2f(all)) * std::numbers::ln2_v<float>;
    }
    return all == 0 ? 0 : shrink / all;
  }
};

TILERY_DEVICE int64_t total_of(const Job& job, int64_t Work::* kind) {
  return job.requests[job.batch].before.*kind;
}

// Visits the element type and the padded head size.
template <class Visit>
void with_mma_types(const Job& job, const Visit& visit) {
  const auto with_head = [&](auto element) {
    if (job.cuts.head == 64) return visit(element, std::integral_constant<int, 64>{});
    if (job.cuts.head == 128) return visit(element, std::integral_constant<int, 128>{});
    visit(element, std::integral_constant<int, kWidestHead>{});
  };
  if (job.dtype == DType::float16) return with_head(Float16{});
  with_head(BFloat16{});
}

void prefill(const Queue& queue, const Job& job, const Work& most);
void decode(const Queue& queue, const Job& job, const Work& most);
void attend_by_rows(const Queue& queue, const Job& job, const Work& most);

// A tensor core multiplies a hidden value by 0, which does not cancel NaN. This computes again,
// by rows, the results that are not finite.
void redo_by_rows(const Queue& queue, const Job& job, const Work& most);

}  // namespace tilery::ops::attention::cuda
