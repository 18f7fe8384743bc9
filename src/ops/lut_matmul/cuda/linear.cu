// lut_linear: x is rounded to int8, a span at a time, and then multiplied exactly.
#include "ops/lut_matmul/cuda/packed_product.cuh"
#include "ops/lut_matmul/cuda/product.cuh"

namespace tilery::ops::lut_matmul::cuda {
namespace {

struct FloatOutput {
  explicit FloatOutput(const LutLinearArgs& args)
      : bias(args.bias),
        out(args.out.data),
        out_stride(args.out.rank() == 2 ? args.out.strides[0] : args.weights.n()),
        dtype(args.out.dtype) {}

  TILERY_DEVICE void write(const float* totals, int stride, int64_t first_row, int rows,
                           int64_t column) const {
    const float term = bias ? bias.number(column) : 0;
    const auto write_as = [&]<class T>(T) {
      T* to = static_cast<T*>(out) + first_row * out_stride + column;
      TILERY_UNROLL_BY(4)
      for (int row = 0; row < rows; ++row, to += out_stride)
        *to = narrow<T>(totals[row * stride] + term);
    };
    if (dtype == DType::float32) return write_as(float{});
    if (dtype == DType::float16) return write_as(Float16{});
    write_as(BFloat16{});
  }

  Matrix bias;
  void* out;
  int64_t out_stride;
  DType dtype;
};

struct RecordsJob {
  using Total = float;

  Product product;
  DType scale_dtype;
  Outliers outliers;
  FloatOutput output;

  // See records.hpp for the layout.
  TILERY_DEVICE float weight_for(const Outlier& outlier, int64_t column) const {
    const RecordForm& form = product.form;
    const std::byte* record =
        product.records +
        (column / kPanel * form.slabs + outlier.depth / kSlabDepth) * product.record_bytes;
    const auto within = static_cast<int>(column % kPanel);
    const auto depth = static_cast<int>(outlier.depth % kSlabDepth);
    const int lane = within / 2 * 4 + depth % 16 / 4;
    const int nibble = depth % kGrain / 16 * 4 + depth % 4;
    const int bit = (depth / kGrain * 2 + within % 2) * form.bits;
    const uint32_t word =
        reinterpret_cast<const uint32_t*>(record)[(bit / 8 * kWarp + lane) * 2 + bit / 4 % 2];
    const uint32_t code = word >> (4 * nibble + bit % 4) & ((1U << form.bits) - 1);

    const std::byte* span =
        record + form.code_bytes() + depth * form.spans / kSlabDepth * form.span_bytes();
    const float value =
        load_float(DType::int8, span + (within & (form.tables - 1)) * kTableBytes, code);
    if (form.scale_bytes == 0) return value;
    return value * load_float(scale_dtype, span + form.tables * kTableBytes, within);
  }

  TILERY_DEVICE void write(float* totals, int stride, int64_t first_row, int rows,
                           int64_t column) const {
    outliers.add_to(totals, stride, first_row, rows,
                    [&](const Outlier& outlier) { return weight_for(outlier, column); });
    output.write(totals, stride, first_row, rows, column);
  }
};

struct PackedJob {
  PackedProduct product;
  FloatOutput output;

  TILERY_DEVICE void write(float* totals, int stride, int64_t first_row, int rows,
                           int64_t column) const {
    product.x.outliers.add_to(totals, stride, first_row, rows, [&](const Outlier& outlier) {
      return product.matrix.weight_for(outlier, column);
    });
    output.write(totals, stride, first_row, rows, column);
  }
};

void multiply_records(const Execution& execution, const Layout& layout, const LutLinearArgs& args) {
  const Codes& codes = args.weights.packed().codes;
  const RoundedX x = round_x(execution, layout, args.x, form_of(codes), nullptr,
                             kBlockShapes[layout.shape].starts_early());
  Product product = product_for(args.weights, x.m, args.out);
  product.x = reinterpret_cast<const int8_t*>(x.codes);
  product.x_stride = product.x_depth = product.form.slabs * kSlabDepth;
  product.x_scales = x.scales;
  product.x_scales_stride = x.span_stride;
  launch_product<1>(execution, layout,
                    RecordsJob{product, codes.scale_dtype, x.outliers, FloatOutput(args)});
}

void multiply_packed(const Execution& execution, const Layout& layout, const LutLinearArgs& args) {
  const PackedMatrix matrix(args.weights.packed());
  const RoundedX x = round_x(execution, layout, args.x, matrix.form, matrix.order,
                             kPackedShapes[layout.shape].starts_early());
  launch_packed_product(execution, layout, PackedJob{{matrix, x}, FloatOutput(args)});
}

}  // namespace

void multiply(const Execution& execution, const Layout& layout, const LutLinearArgs& args) {
  if (layout.blocks == 0) return;
  execution.use_kept_memory();
  if (args.weights.format() == 1) return multiply_records(execution, layout, args);
  multiply_packed(execution, layout, args);
}

}  // namespace tilery::ops::lut_matmul::cuda
