// lut_linear: x is rounded to int8, a span at a time, and then multiplied exactly.
#include "ops/lut_matmul/cuda/product.cuh"

namespace tilery::ops::lut_matmul::cuda {
namespace {

constexpr int kQuantiseWarps = 4;

struct QuantiseJob {
  RecordForm form;
  const void* x;
  RowFinder rows;
  int64_t m;
  bool in_chunks;
  uint32_t* codes;
  float* scales;
  int32_t* sums;
};

// A warp takes one slab of one row.
template <class T>
__global__ void __launch_bounds__(kQuantiseWarps* kWarp)
    quantise_slabs(const __grid_constant__ QuantiseJob job) {
  struct alignas(4 * sizeof(T)) Quad {
    T values[4];
  };
  const RecordForm& form = job.form;
  const auto row_blocks = static_cast<uint32_t>((form.slabs - 1) / kQuantiseWarps + 1);
  const int64_t row = blockIdx.x / row_blocks;
  const int64_t slab = blockIdx.x % row_blocks * kQuantiseWarps + warp_index();
  let_next_kernel_start();
  wait_for_last_kernel();
  if (slab >= form.slabs) return;
  const int64_t depth = slab * kSlabDepth + lane_index() * 4;
  const T* x = static_cast<const T*>(job.x) + job.rows(row);
  Quad quad{};
  if (job.in_chunks) {
    if (depth < form.k) quad = *reinterpret_cast<const Quad*>(x + depth);
  } else {
    TILERY_UNROLL
    for (int i = 0; i < 4; ++i) {
      if (const int64_t k = form.k_at(depth + i); k >= 0) quad.values[i] = x[k];
    }
  }

  // Compared as bits, so that NaN wins, and reaches the result through the scale.
  uint32_t largest = 0;
  const auto raise_to = [&](uint32_t bits) { largest = bits > largest ? bits : largest; };
  for (const T value : quad.values) raise_to(__float_as_uint(widen(value)) & 0x7fffffff);
  const int lanes = kWarp / form.spans;
  for (int gap = 1; gap < lanes; gap *= 2) raise_to(__shfl_xor_sync(kAllLanes, largest, gap));
  float scale = __uint_as_float(largest) * (1.0F / 127);
  if (scale < 0x1p-120F) scale = 0x1p-120F;  // A smaller one would have no finite inverse.

  const float inverse = 1 / scale;
  uint32_t word = 0;
  TILERY_UNROLL
  for (int i = 0; i < 4; ++i) {
    word |= (__float_as_uint(widen(quad.values[i]) * inverse + kFloatBias) & 0xff) << 8 * i;
  }
  job.codes[(row * form.slabs + slab) * kWarp + lane_index()] = word;
  int32_t sum = __dp4a(static_cast<int32_t>(word), 0x01010101, 0);
  for (int gap = 1; gap < lanes; gap *= 2) sum += __shfl_xor_sync(kAllLanes, sum, gap);
  if (lane_index() % lanes != 0) return;
  const int64_t place = (slab * form.spans + lane_index() / lanes) * round_up(job.m, 4) + row;
  job.scales[place] = scale;
  job.sums[place] = sum;
}

struct LinearJob {
  using Total = float;

  Product product;
  Matrix bias;

  TILERY_DEVICE void write(const float* totals, int stride, int64_t first_row, int rows,
                           int64_t column) const {
    const float term = bias ? bias.number(column) : 0;
    const auto write_as = [&]<class T>(T) {
      T* to = static_cast<T*>(product.out) + first_row * product.out_stride + column;
      TILERY_UNROLL_BY(4)
      for (int row = 0; row < rows; ++row, to += product.out_stride)
        *to = narrow<T>(totals[row * stride] + term);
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
  const RecordForm& form = product.form;
  const QuantiseJob job{form,
                        args.x.data,
                        {args.x, args.x.rank() - 1},
                        product.m,
                        !form.pads_groups() && is_in_chunks(args.x),
                        execution.common<uint32_t>(layout.x),
                        execution.common<float>(layout.x_scales),
                        execution.common<int32_t>(layout.x_sums)};
  with_float_type(args.x.dtype, [&]<class T>(T) {
    launch(execution, quantise_slabs<T>,
           {product.m * ceil_div(form.slabs, kQuantiseWarps), kQuantiseWarps * kWarp, 0,
            kBlockShapes[layout.shape].starts_early()},
           job);
  });
  product.x = execution.common<int8_t>(layout.x);
  product.x_stride = product.x_depth = form.slabs * kSlabDepth;
  product.x_scales = job.scales;
  product.x_scales_stride = round_up(product.m, 4);
  launch_product<1>(execution, layout, LinearJob{product, args.bias});
}

}  // namespace tilery::ops::lut_matmul::cuda
