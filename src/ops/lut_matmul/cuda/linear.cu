// lut_linear: x is rounded to int8, a span at a time, and then multiplied exactly.
#include "ops/lut_matmul/cuda/product.cuh"

namespace tilery::ops::lut_matmul::cuda {
namespace {

constexpr int kQuantiseWarps = 4;

struct QuantiseJob {
  Format format;
  const void* x;
  RowFinder rows;
  int64_t m;
  bool in_chunks;
  uint32_t* codes;
  float* steps;
};

// A warp takes one slab of one row.
template <class T>
__global__ void __launch_bounds__(kQuantiseWarps* kWarp)
    quantise_slabs(const __grid_constant__ QuantiseJob job) {
  struct alignas(4 * sizeof(T)) Quad {
    T values[4];
  };
  const Format& format = job.format;
  const auto row_blocks = static_cast<uint32_t>((format.slabs - 1) / kQuantiseWarps + 1);
  const int64_t row = blockIdx.x / row_blocks;
  const int64_t slab = blockIdx.x % row_blocks * kQuantiseWarps + warp_index();
  let_next_kernel_start();
  wait_for_last_kernel();
  if (slab >= format.slabs) return;
  const int64_t depth = slab * kSlab + lane_index() * 4;
  const T* x = static_cast<const T*>(job.x) + job.rows(row);
  Quad quad{};
  if (job.in_chunks) {
    if (depth < format.k) quad = *reinterpret_cast<const Quad*>(x + depth);
  } else {
    TILERY_UNROLL
    for (int i = 0; i < 4; ++i) {
      if (const int64_t k = format.k_at(depth + i); k >= 0) quad.values[i] = x[k];
    }
  }

  // Compared as bits, so that NaN wins, and reaches the result through the step.
  uint32_t largest = 0;
  const auto raise_to = [&](uint32_t bits) { largest = bits > largest ? bits : largest; };
  for (const T value : quad.values) raise_to(__float_as_uint(widen(value)) & 0x7fffffff);
  const int lanes = kWarp / format.spans;
  for (int step = 1; step < lanes; step *= 2) raise_to(__shfl_xor_sync(kAllLanes, largest, step));
  float step = __uint_as_float(largest) * (1.0F / 127);
  if (step < 0x1p-120F) step = 0x1p-120F;  // A smaller one would have no finite inverse.

  const float inverse = 1 / step;
  uint32_t word = 0;
  TILERY_UNROLL
  for (int i = 0; i < 4; ++i) {
    word |= (__float_as_uint(widen(quad.values[i]) * inverse + kFloatBias) & 0xff) << 8 * i;
  }
  job.codes[(row * format.slabs + slab) * kWarp + lane_index()] = word;
  if (lane_index() % lanes != 0) return;
  job.steps[(slab * format.spans + lane_index() / lanes) * round_up(job.m, 4) + row] = step;
}

struct LinearJob {
  using Total = float;

  Product product;
  Matrix bias;

  TILERY_DEVICE void write(const float* totals, int step, int64_t first_row, int rows,
                           int64_t column) const {
    const float term = bias ? bias.number(column) : 0;
    const auto write_as = [&]<class T>(T) {
      T* to = static_cast<T*>(product.out) + first_row * product.out_stride + column;
      TILERY_UNROLL_BY(4)
      for (int row = 0; row < rows; ++row, to += product.out_stride)
        *to = narrow<T>(totals[row * step] + term);
    };
    if (product.out_dtype == DType::float32) return write_as(float{});
    if (product.out_dtype == DType::float16) return write_as(Float16{});
    write_as(BFloat16{});
  }
};

}  // namespace

void multiply(const Execution& execution, const Layout& layout, const LutLinearArgs& args) {
  if (layout.blocks == 0) return;
  execution.use_kept_memory();
  Product product = product_for(args.weights, element_count(leading_axes(args.x.shape)), args.out);
  const Format& format = product.format;
  const QuantiseJob job{format,
                        args.x.data,
                        {args.x, args.x.rank() - 1},
                        product.m,
                        !format.pads_groups() && is_in_chunks(args.x),
                        execution.shared<uint32_t>(layout.x),
                        execution.shared<float>(layout.steps)};
  with_float_type(args.x.dtype, [&]<class T>(T) {
    launch(execution, quantise_slabs<T>,
           {product.m * ceil_div(format.slabs, kQuantiseWarps), kQuantiseWarps * kWarp, 0,
            kBlockShapes[layout.shape].starts_early()},
           job);
  });
  product.x = execution.shared<int8_t>(layout.x);
  product.x_stride = product.x_depth = format.slabs * kSlab;
  product.steps = job.steps;
  product.steps_stride = round_up(product.m, 4);
  launch_product<1>(execution, layout, LinearJob{product, args.bias});
}

}  // namespace tilery::ops::lut_matmul::cuda
