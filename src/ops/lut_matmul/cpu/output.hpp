// From totals to the output's dtype.
#pragma once

#include "ops/lut_matmul/cpu/kernels.hpp"
#include "simd/floats.hpp"

namespace tilery::TILERY_ISA {

using namespace ops::lut_matmul;

TILERY_INLINE F32 clamp_floats(F32 values, float low, float high) {
  return min(max(values, splat<F32>(low)), splat<F32>(high));
}

// Writes up to kLanes columns of some rows. `sums` has kTileColumns to a row.
inline void write_output(const Job& job, const uint32_t* sums, const uint32_t* row_terms,
                         Range rows, int64_t column) {
  const int64_t count = lesser(job.columns.end - column, kLanes);
  const U32 bias =
      job.bias ? load_up_to<U32>(static_cast<const int32_t*>(job.bias) + column, count * 4) : U32{};
  const F32 scale = job.scales ? load_floats(job.scales + column, count) : splat<F32>(job.scale);
  const I32 offset = job.offsets ? load_up_to<I32>(job.offsets + column, count * 4) : I32{};

  const auto write_as = [&]<class T>(T) {
    T* to = static_cast<T*>(job.out) + rows.begin * job.out_stride + column;
    for (int64_t r = 0; r < rows.size(); ++r, to += job.out_stride) {
      const I32 exact = bits_as<I32>(load<U32>(sums + r * kTileColumns) + row_terms[r] + bias);
      const F32 scaled = __builtin_convertvector(exact, F32) * scale;
      if constexpr (std::is_same_v<T, int32_t>) {
        store_up_to(to, exact, count * 4);
      } else if constexpr (std::is_same_v<T, int8_t>) {
        const F32 rounded = clamp_floats(scaled, -256, 255) + kRounder - kRounder;
        const F32 shifted = clamp_floats(rounded + __builtin_convertvector(offset, F32), -128, 127);
        store_up_to(to, narrow_to_bytes(bits_as<U32>(shifted + kRounder)), count);
      } else if constexpr (std::is_same_v<T, Float16>) {
        store_floats(to, clamp_floats(scaled, -65504, 65504), count);
      } else {
        store_floats(to, scaled, count);
      }
    }
  };
  if (job.out_dtype == DType::int32) return write_as(int32_t{});
  if (job.out_dtype == DType::int8) return write_as(int8_t{});
  with_float_type(job.out_dtype, write_as);
}

// The same for lut_linear, whose totals are floats.
inline void write_scaled_output(const Job& job, const uint32_t* totals, Range rows,
                                int64_t column) {
  const int64_t count = lesser(job.columns.end - column, kLanes);
  F32 bias{};
  if (job.bias != nullptr) {
    with_float_type(job.bias_dtype, [&]<class T>(T) {
      bias = load_floats(static_cast<const T*>(job.bias) + column, count);
    });
  }
  with_float_type(job.out_dtype, [&]<class T>(T) {
    T* to = static_cast<T*>(job.out) + rows.begin * job.out_stride + column;
    for (int64_t r = 0; r < rows.size(); ++r, to += job.out_stride) {
      store_floats(to, load<F32>(totals + r * kTileColumns) + bias, count);
    }
  });
}

}  // namespace tilery::TILERY_ISA
