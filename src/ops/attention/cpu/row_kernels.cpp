#include "ops/attention/cpu/row_kernels.hpp"

#include "simd/floats.hpp"

namespace tilery::ops::attention {

using namespace TILERY_ISA;

template <Isa kBuild>
float RowKernels<kBuild>::int8_scale(DType dtype, const void* row, int64_t size) {
  float largest = 0;
  with_float_type(
      dtype, [&]<class T>(T) { largest = largest_magnitude(static_cast<const T*>(row), size); });
  return largest / 127;
}

template <Isa kBuild>
void RowKernels<kBuild>::quantise(DType dtype, const void* row, int64_t size, float scale,
                                  int8_t* to) {
  with_float_type(dtype, [&]<class T>(T) {
    for (int64_t j = 0; j < size; j += kLanes) {
      const I32 codes =
          round_to_int8(load_floats(static_cast<const T*>(row) + j, size - j) / scale);
      store_up_to(to + j, narrow_to_bytes(bits_as<U32>(codes)), size - j);
    }
  });
}

template <Isa kBuild>
void RowKernels<kBuild>::accumulate(DType dtype, const void* row, int64_t size, float weight,
                                    float* sums) {
  with_float_type(dtype, [&]<class T>(T) {
    for (int64_t j = 0; j < size; j += kLanes) {
      const F32 values = load_floats(static_cast<const T*>(row) + j, size - j);
      store(sums + j, multiply_add(values, splat<F32>(weight), load<F32>(sums + j)));
    }
  });
}

template <Isa kBuild>
void RowKernels<kBuild>::round(DType dtype, const float* sums, int64_t size, void* to) {
  with_float_type(dtype, [&]<class T>(T) {
    for (int64_t j = 0; j < size; j += kLanes) {
      store_floats(static_cast<T*>(to) + j, load<F32>(sums + j), size - j);
    }
  });
}

template <Isa kBuild>
void RowKernels<kBuild>::rotate(DType dtype, const void* row, const void* cos, const void* sin,
                                int64_t pairs, bool interleaved, void* to) {
  with_float_type(dtype, [&]<class T>(T) {
    const auto* from = static_cast<const T*>(row);
    auto* out = static_cast<T*>(to);
    const int64_t step = interleaved ? kLanes / 2 : kLanes;
    for (int64_t j = 0; j < pairs; j += step) {
      const int64_t left = pairs - j;
      const F32 c = load_floats(static_cast<const T*>(cos) + j, left);
      const F32 s = load_floats(static_cast<const T*>(sin) + j, left);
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

template struct RowKernels<kIsa>;

}  // namespace tilery::ops::attention
