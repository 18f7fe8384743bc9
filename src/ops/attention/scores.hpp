// All that turns dot products into scores, for the CPU's kernels and CUDA's alike. Scores are in
// units of log2. The reference does not use this: it reads the arguments as they were given.
#pragma once

#include <numbers>
#include "base/math.hpp"
#include "tilery/tensor.hpp"

namespace tilery::ops::attention {

// Positions, rounded up to a block, must fit a 32-bit lane.
inline constexpr int64_t kMaxLength = (int64_t{1} << 31) - 129;

// Which keys a query sees, by their distance from its diagonal.
struct Reach {
  int64_t left = 0;
  int64_t right = 0;
  bool from_top_left = false;

  // The key on the diagonal of a request's first query.
  TILERY_INLINE constexpr int64_t diagonal(int64_t q_len, int64_t kv_len) const {
    return from_top_left ? 0 : kv_len - q_len;
  }
};

// A number of any float dtype for each request and head, in natural units. It may be absent.
struct HeadTerms {
  const void* data = nullptr;
  DType dtype = DType::float32;
  int64_t request_stride = 0;
  int64_t head_stride = 0;

  TILERY_INLINE constexpr explicit operator bool() const { return data != nullptr; }
  constexpr int64_t index(int64_t request, int64_t head) const {
    return request * request_stride + head * head_stride;
  }
};

// It may be absent. A stride is 0 along an axis that is broadcast.
struct Mask {
  const uint8_t* data = nullptr;
  int64_t request_stride = 0;
  int64_t head_stride = 0;
  int64_t query_stride = 0;
  int64_t key_stride = 0;

  TILERY_INLINE constexpr explicit operator bool() const { return data != nullptr; }
  TILERY_INLINE constexpr const uint8_t* row(int64_t request, int64_t head, int64_t query) const {
    return data + request * request_stride + head * head_stride + query * query_stride;
  }
};

struct Scores {
  float scale = 0;  // Of each dot product.
  float cap = 0;    // 0 for none.
  Reach reach{};
  HeadTerms slopes{};
  HeadTerms sinks{};
  Mask mask{};

  // Takes the options that are plain numbers. The types are left open because kernels include this
  // file, and must not see the public headers.
  template <class Args, class Checks>
  void read_numbers(const Args& args, double dot_scale, const Checks& checks) {
    checks.require(dot_scale > -1e30 && dot_scale < 1e30, "scale is ", dot_scale,
                   ", but must be finite and below 1e30 in size");
    const double softcap = args.softcap.value_or(1);
    checks.require(softcap > 1e-30 && softcap < 1e30, "softcap is ", softcap,
                   ", but must be between 1e-30 and 1e30; leave it out for no cap");
    scale =
        static_cast<float>(args.softcap ? dot_scale / softcap : dot_scale * std::numbers::log2e);
    cap = static_cast<float>(args.softcap ? softcap * std::numbers::log2e : 0);
  }

  // If not, bias() changes nothing, and kernels leave it out.
  TILERY_INLINE constexpr bool are_biased() const { return cap != 0 || slopes; }

  // From a scaled dot product to its score. `Math` is the kernel's own arithmetic, on one float or
  // on a vector. `ahead` is how far the key lies past the query's diagonal.
  template <class Math, class Floats>
  TILERY_IN_KERNELS Floats bias(Floats score, Floats slope, Floats ahead) const {
    if (cap != 0) score = cap * Math::tanh_of(score);
    if (slopes) score = Math::less_product(score, slope, Math::size_of(ahead));
    return score;
  }
};

}  // namespace tilery::ops::attention
