#include "ops/attention/cpu/row_kernels.hpp"

#include "simd/floats.hpp"

namespace tilery::ops::attention {

using namespace TILERY_ISA;

namespace {

// Calls visit(first element, vector) along a row, less its offsets if it has any.
template <class Visit>
TILERY_INLINE void for_each_centred(DType dtype, const void* row, const float* offsets,
                                    int64_t size, const Visit& visit) {
  with_float_type(dtype, [&]<class T>(T) TILERY_INLINE_LAMBDA {
    for (int64_t j = 0; j < size; j += kLanes) {
      const F32 values = load_floats(static_cast<const T*>(row) + j, size - j);
      visit(j, offsets != nullptr ? values - load_floats(offsets + j, size - j) : values);
    }
  });
}

float int8_scale(DType dtype, const void* row, const float* offsets, int64_t size) {
  F32 largest{};
  for_each_centred(dtype, row, offsets, size, [&](int64_t, F32 values) TILERY_INLINE_LAMBDA {
    largest = larger_magnitude(abs(values), largest);
  });
  return reduce_lanes<1>(largest, [](F32 a, F32 b) { return larger_magnitude(a, b); })[0] / 127;
}

void quantise(DType dtype, const void* row, const float* offsets, int64_t size, float scale,
              int8_t* to) {
  for_each_centred(dtype, row, offsets, size, [&](int64_t j, F32 values) TILERY_INLINE_LAMBDA {
    store_up_to(to + j, narrow_to_bytes(bits_as<U32>(round_to_int8(values / scale))), size - j);
  });
}

void accumulate(DType dtype, const void* row, int64_t size, float weight, float* sums) {
  with_float_type(dtype, [&]<class T>(T) {
    for (int64_t j = 0; j < size; j += kLanes) {
      const F32 values = load_floats(static_cast<const T*>(row) + j, size - j);
      store(sums + j, multiply_add(values, splat<F32>(weight), load<F32>(sums + j)));
    }
  });
}

void round(DType dtype, const float* sums, int64_t size, void* to) {
  with_float_type(dtype, [&]<class T>(T) {
    for (int64_t j = 0; j < size; j += kLanes) {
      store_floats(static_cast<T*>(to) + j, load<F32>(sums + j), size - j);
    }
  });
}

void rotate(DType dtype, const void* row, const Angles& angles, void* to) {
  const int64_t pairs = angles.pairs;
  const bool interleaved = angles.interleaved;
  with_float_type(dtype, [&]<class T>(T) {
    const auto* from = static_cast<const T*>(row);
    auto* out = static_cast<T*>(to);
    const int64_t step = interleaved ? kLanes / 2 : kLanes;
    for (int64_t j = 0; j < pairs; j += step) {
      const int64_t left = pairs - j;
      const auto read = [&](const void* table) TILERY_INLINE_LAMBDA {
        return angles.dtype == dtype ? load_floats(static_cast<const T*>(table) + j, left)
                                     : load_floats(static_cast<const float*>(table) + j, left);
      };
      const F32 c = read(angles.cos);
      const F32 s = read(angles.sin);
      if (interleaved) {
        const F32 both = load_floats(from + 2 * j, 2 * left);
        store_floats(out + 2 * j, both * zip<0>(c, c) + swap_lanes<1>(both) * zip<0>(-s, s),
                     2 * left);
      } else {
        const F32 x = load_floats(from + j, left);
        const F32 y = load_floats(from + pairs + j, left);
        store_floats(out + j, x * c - y * s, left);
        store_floats(out + pairs + j, y * c + x * s, left);
      }
    }
  });
}

constexpr RowEntries kEntries{int8_scale, quantise, accumulate, round, rotate};

}  // namespace
}  // namespace tilery::ops::attention

namespace tilery {

template <>
const ops::attention::RowEntries& entries_in<ops::attention::RowEntries, TILERY_ISA::kIsa>() {
  return ops::attention::kEntries;
}

}  // namespace tilery
