// Each lane tries another scale on the same weights, so no sum crosses lanes and any size of group
// fills the vectors. Nothing here fuses a multiply with an add, which only some CPUs could.
#include "ops/lut_matmul/cpu/fit_kernels.hpp"

#include "ops/lut_matmul/weights/format.hpp"
#include "simd/floats.hpp"

namespace tilery::ops::lut_matmul {

using namespace TILERY_ISA;

namespace {

// Picks from `choices` by the level nearest to each value, halving the range at each step.
template <int kCount>
TILERY_INLINE F32 pick_nearest(F32 values, const F32* borders, const F32* choices) {
  if constexpr (kCount == 1) {
    return choices[0];
  } else {
    constexpr int kHalf = kCount / 2;
    return values < borders[kHalf - 1]
               ? pick_nearest<kHalf>(values, borders, choices)
               : pick_nearest<kHalf>(values, borders + kHalf, choices + kHalf);
  }
}

template <int kLevels>
class TableLevels {
 public:
  TILERY_INLINE explicit TableLevels(const Fit& fit) {
    TILERY_UNROLL
    for (int i = 0; i < kLevels; ++i) {
      levels_[i] = splat<F32>(fit.levels[i]);
      codes_[i] = splat<F32>(static_cast<float>(i));
      if (i > 0) borders_[i - 1] = (levels_[i - 1] + levels_[i]) * 0.5F;
    }
  }

  TILERY_INLINE F32 nearest(F32 values) const {
    return pick_nearest<kLevels>(values, borders_, levels_);
  }
  TILERY_INLINE F32 code_of(F32 values) const {
    return pick_nearest<kLevels>(values, borders_, codes_);
  }

 private:
  F32 levels_[kLevels];
  F32 codes_[kLevels];
  F32 borders_[kLevels - 1];
};

class EvenLevels {
 public:
  TILERY_INLINE explicit EvenLevels(const Fit& fit)
      : lowest_(splat<F32>(static_cast<float>(-(1 << (fit.bits - 1))))) {}

  // NaN, which a scale of 0 makes of a weight of 0, gives the highest.
  TILERY_INLINE F32 nearest(F32 values) const {
    const F32 highest = -1.0F - lowest_;
    const F32 below = values < highest ? values : highest;
    return (below > lowest_ ? below : lowest_) + kRounder - kRounder;
  }
  TILERY_INLINE F32 code_of(F32 values) const { return nearest(values) - lowest_; }

 private:
  F32 lowest_;
};

template <class Levels>
BFloat16 fit_with(const Fit& fit, const float* weights, int64_t count, uint8_t* codes) {
  const Levels levels(fit);
  const float largest = largest_magnitude(weights, count);
  // NOLINTNEXTLINE(misc-redundant-expression): it is NaN unless `largest` is finite.
  float scale = largest - largest;
  // Weights are taken as shares of the extreme one, so that no sum can overflow.
  if (scale == 0 && largest > 0x1p-110F) {
    const float* extreme = weights;
    while (__builtin_fabsf(*extreme) < largest) ++extreme;
    const float to_share = 1 / *extreme;
    float best_gain = 0;
    for (int first = 0; first < kCandidates; first += kLanes) {
      const F32 candidates = load<F32>(fit.candidates + first);
      F32 products{};
      F32 squares{};
      for (int64_t i = 0; i < count; ++i) {
        const float share = weights[i] * to_share;
        const F32 level = levels.nearest(candidates * share);
        products += level * share;
        squares += level * level;
      }
      const F32 scales = products / squares;
      const F32 gains = scales * products;  // What the squared error falls by.
      for (int lane = 0; lane < kLanes; ++lane) {
        scale = gains[lane] > best_gain ? scales[lane] : scale;
        best_gain = gains[lane] > best_gain ? gains[lane] : best_gain;
      }
    }
    scale *= *extreme;
  }

  BFloat16 stored{};
  store_floats(&stored, splat<F32>(scale), 1);
  const F32 inverse = 1 / splat<F32>(load_floats(&stored, 1)[0]);
  for (int64_t i = 0; i < count; i += kLanes) {
    const F32 index = levels.code_of(load_floats(weights + i, count - i) * inverse);
    store_up_to(codes + i, narrow_to_bytes(bits_as<U32>(index + kRounder)), count - i);
  }
  return stored;
}

void widen_row(DType dtype, const void* from, int64_t count, float* to) {
  with_float_type(dtype, [&]<class T>(T) {
    for (int64_t i = 0; i < count; i += kLanes) {
      store_floats(to + i, load_floats(static_cast<const T*>(from) + i, count - i), count - i);
    }
  });
}

BFloat16 fit_group(const Fit& fit, const float* weights, int64_t count, uint8_t* codes) {
  return with_bits(fit.bits, [&]<int kBits>() {
    using Levels = std::conditional_t<kBits <= kWidestLookUp, TableLevels<1 << kBits>, EvenLevels>;
    return fit_with<Levels>(fit, weights, count, codes);
  });
}

constexpr FitEntries kEntries{widen_row, fit_group};

}  // namespace
}  // namespace tilery::ops::lut_matmul

namespace tilery {

template <>
const ops::lut_matmul::FitEntries& entries_in<ops::lut_matmul::FitEntries, TILERY_ISA::kIsa>() {
  return ops::lut_matmul::kEntries;
}

}  // namespace tilery
