// lut_matmul: exact sums, and the CPU's output stage.
#include "ops/lut_matmul/cuda/product.cuh"
#include "ops/lut_matmul/problem.hpp"

namespace tilery::ops::lut_matmul::cuda {
namespace {

constexpr Rule kLargeBias{"lut_matmul", "bias", 1,
                          "128 * K * max|table| + |bias| must be below 2^31"};
constexpr Rule kBadScale{"lut_matmul", "scale", 1, "must be finite", true};
constexpr Rule kBadOffset{"lut_matmul", "offset", 1, "must be finite", true};

// For an x that is not in whole chunks, or whose groups are not in whole grains.
struct PadRows {
  RecordForm form;
  const int8_t* x;
  int64_t x_stride;
  int8_t* padded;

  TILERY_DEVICE void operator()(int64_t i) const {
    const int64_t k = form.k_at(i % (form.slabs * kSlabDepth));
    padded[i] = k < 0 ? int8_t{0} : x[i / (form.slabs * kSlabDepth) * x_stride + k];
  }
};

// A scale or an offset: on the device, or else one number.
struct PerColumn {
  PerColumn(const std::optional<TensorView>& given, double usual, const Rule& rule)
      : number(usual), bad(slot_for(rule)) {
    if (given && given->device == kOnHost) number = read_element(*given, 0);
    if (given && given->device != kOnHost) values = given;
  }

  TILERY_DEVICE double at(int64_t column) const {
    const double value = values ? stored(column * values.row_stride) : number;
    // NOLINTNEXTLINE(misc-redundant-expression): it is NaN unless `value` is finite.
    if (value - value != 0) raise(bad, __float_as_uint(static_cast<float>(value)), column);
    return value;
  }

  TILERY_DEVICE double stored(int64_t i) const {
    switch (values.dtype) {
      case DType::float64: return static_cast<const double*>(values.data)[i];
      case DType::int16: return static_cast<const int16_t*>(values.data)[i];
      case DType::int32: return static_cast<const int32_t*>(values.data)[i];
      case DType::int64: return static_cast<double>(static_cast<const int64_t*>(values.data)[i]);
      default: return load_float(values.dtype, values.data, i);
    }
  }

  Matrix values;
  double number;
  Fault* bad;
};

TILERY_DEVICE float limited(float value, float low, float high) {
  return fminf(fmaxf(value, low), high);
}

struct IntegerJob {
  using Total = int32_t;

  Product product;
  Matrix bias;
  int64_t largest_bias;
  Fault* large_bias;
  PerColumn scales;
  PerColumn offsets;

  TILERY_DEVICE void write(const int32_t* totals, int stride, int64_t first_row, int rows,
                           int64_t column) const {
    int64_t term = bias ? bias.integer(column) : 0;
    auto scale = static_cast<float>(scales.at(column));
    if (term > largest_bias || -term > largest_bias) {
      raise(large_bias, term, column);
      term = 0;
      scale = kNaN;
    }
    if (!is_finite(scale)) scale = kNaN;
    const float offset = limited(static_cast<float>(rint(offsets.at(column))), -256, 255);
    const auto write_as = [&]<class T>(T, const auto& convert) {
      T* to = static_cast<T*>(product.out) + first_row * product.out_stride + column;
      TILERY_UNROLL_BY(4)
      for (int row = 0; row < rows; ++row, to += product.out_stride) {
        const int32_t sum = totals[row * stride] + static_cast<int32_t>(term);
        *to = convert(sum, static_cast<float>(sum) * scale);
      }
    };
    switch (product.out_dtype) {
      case DType::int32: return write_as(int32_t{}, [](int32_t sum, float) { return sum; });
      case DType::float32: return write_as(float{}, [](int32_t, float value) { return value; });
      case DType::bfloat16:
        return write_as(BFloat16{}, [](int32_t, float value) { return narrow<BFloat16>(value); });
      case DType::float16:
        return write_as(Float16{}, [&](int32_t, float value) {
          return narrow<Float16>(is_finite(scale) ? limited(value, -65504, 65504) : kNaN);
        });
      default:
        return write_as(int8_t{}, [&](int32_t, float value) {
          return static_cast<int8_t>(limited(rintf(limited(value, -256, 255)) + offset, -128, 127));
        });
    }
  }
};

}  // namespace

void multiply(const Execution& execution, const Layout& layout, const LutMatmulArgs& args) {
  if (layout.blocks == 0) return;
  execution.use_kept_memory();
  Product product = product_for(args.weights, args.x.shape[0], args.out);
  product.x = static_cast<const int8_t*>(args.x.data);
  product.x_stride = args.x.strides[0];
  product.x_depth = product.form.k;
  if (product.form.pads_groups() || !is_in_chunks(args.x)) {
    const PadRows pad{product.form, product.x, product.x_stride,
                      execution.common<int8_t>(layout.x)};
    product.x = pad.padded;
    product.x_stride = product.x_depth = product.form.slabs * kSlabDepth;
    for_each(execution, product.m * product.x_depth, pad);
  }
  launch_product<0>(execution, layout,
                    IntegerJob{product,
                               args.bias,
                               kInt32Max - largest_sum(args.weights),
                               slot_for(kLargeBias),
                               {args.scale, 1, kBadScale},
                               {args.offset, 0, kBadOffset}});
}

}  // namespace tilery::ops::lut_matmul::cuda
