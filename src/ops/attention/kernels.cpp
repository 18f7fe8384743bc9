#include "ops/attention/kernels.hpp"

#include "gpu/chunks.hpp"
#include "ops/attention/cuda/memory.hpp"
#include "ops/attention/problem.hpp"
#include "ops/kernels.hpp"

namespace tilery::ops::attention {
namespace {

template <int64_t kFewestRows, int64_t kMostRows>
bool has_floats(const RequestShape& shape) {
  return !shape.int8_cache && shape.rows >= kFewestRows && shape.rows <= kMostRows;
}

// The queries are rounded to 16 bits, which would lose some of a float32.
template <int64_t kFewestRows, int64_t kMostRows>
bool suits_integers(const RequestShape& shape) {
  return shape.int8_cache && shape.dtype != DType::float32 && shape.head_dim <= kMaxIntegerDepth &&
         shape.rows >= kFewestRows && shape.rows <= kMostRows;
}

bool has_int8(const RequestShape& shape) {
  return shape.int8_cache && shape.rows <= kMaxDecodeRows;
}
bool suits_all(const RequestShape& /*shape*/) { return true; }

constexpr Method kDecode2{"decode2", &Entries::decode2, 2, has_floats<1, 2>};
constexpr Method kDecode4{"decode4", &Entries::decode4, 4, has_floats<1, kMaxDecodeRows>};
constexpr Method kDecode8{"decode8", &Entries::decode8, 8, has_floats<5, 8>};
constexpr Method kInteger2{"integer2", &Entries::integer2, 2, suits_integers<1, 2>};
constexpr Method kInteger4{"integer4", &Entries::integer4, 4, suits_integers<1, kMaxDecodeRows>};
constexpr Method kInteger8{"integer8", &Entries::integer8, 8, suits_integers<5, 8>};
constexpr Method kWidened4{"widened4", &Entries::widened4, 4, has_int8};
constexpr Method kPrefill{"prefill", &Entries::prefill, 0, suits_all};

template <Isa kIsa>
constexpr CpuKernel row(const Method& method, std::optional<DType> only_for = {}) {
  return {on_cpu<kIsa, Entries>(method.name), method, only_for};
}

constexpr std::array kCpuKernels{
    row<Isa::avx512bf16>(kDecode2, DType::bfloat16),
    row<Isa::avx512bf16>(kDecode8, DType::bfloat16),
    row<Isa::avx512bf16>(kDecode4, DType::bfloat16),
    row<Isa::avx512bf16>(kInteger2, DType::bfloat16),
    row<Isa::avx512bf16>(kInteger8, DType::bfloat16),
    row<Isa::avx512bf16>(kInteger4, DType::bfloat16),
    row<Isa::avx512bf16>(kWidened4, DType::bfloat16),
    row<Isa::avx512bf16>(kPrefill, DType::bfloat16),
    row<Isa::avx512>(kDecode2),
    row<Isa::avx512>(kDecode8),
    row<Isa::avx512>(kDecode4),
    row<Isa::avx512>(kInteger2),
    row<Isa::avx512>(kInteger8),
    row<Isa::avx512>(kInteger4),
    row<Isa::avx512>(kWidened4),
    row<Isa::avx512>(kPrefill),
    row<Isa::avx2>(kDecode2),
    row<Isa::avx2>(kDecode4),
    row<Isa::avx2>(kInteger2),
    row<Isa::avx2>(kInteger4),
    row<Isa::avx2>(kWidened4),
    row<Isa::avx2>(kPrefill),
    // NEON multiplies floats faster than halves, which pays for widening from a few rows on.
    row<Isa::neonbf16>(kDecode2, DType::bfloat16),
    row<Isa::neonbf16>(kDecode4, DType::bfloat16),
    row<Isa::neonbf16>(kInteger2, DType::bfloat16),
    row<Isa::neonbf16>(kWidened4, DType::bfloat16),
    row<Isa::neonbf16>(kPrefill, DType::bfloat16),
    row<Isa::neon>(kDecode2),
    row<Isa::neon>(kDecode4),
    row<Isa::neon>(kInteger2),
    row<Isa::neon>(kWidened4),
    row<Isa::neon>(kPrefill),
    row<Isa::portable>(kDecode4),
    row<Isa::portable>(kWidened4),
    row<Isa::portable>(kPrefill),
};

template <int kHead>
constexpr GpuKernel prefill_row(std::string_view name) {
  return {on_gpu(name),
          false,
          kHead,
          cuda::prefill_buffers<kHead>,
          cuda::prefill_rows(kHead),
          cuda::prefill_keys(kHead)};
}

template <int kHead>
constexpr GpuKernel decode_row(std::string_view name) {
  return {on_gpu(name),   true,
          kHead,          cuda::decode_buffers<kHead>,
          cuda::kMmaRows, int64_t{cuda::kDecodeKeysOfWarp} * cuda::decode_warps(kHead)};
}

constexpr std::array kGpuKernels{
    prefill_row<64>("prefill64"),
    decode_row<64>("decode64"),
    prefill_row<128>("prefill128"),
    decode_row<128>("decode128"),
    prefill_row<256>("prefill256"),
    decode_row<256>("decode256"),
    GpuKernel{on_gpu("by_rows"), false, 0, cuda::by_rows_buffers, 1, cuda::kKeysByRows},
};

constexpr std::array kRowKernels{
    on_cpu<Isa::avx512, RowEntries>("rows"),
    on_cpu<Isa::avx2, RowEntries>("rows"),
    on_cpu<Isa::neon, RowEntries>("rows"),
    on_cpu<Isa::portable, RowEntries>("rows"),
};

}  // namespace

const CpuKernel& choose_cpu_kernel(const RequestShape& shape, const Target& target) {
  return first_kernel(kCpuKernels, target.features, [&](const CpuKernel& kernel) {
    return kernel.only_for.value_or(shape.dtype) == shape.dtype && kernel.method.suits(shape);
  });
}

// Tensor cores take 16-bit elements, in rows of whole chunks.
const GpuKernel& choose_gpu_kernel(const AttentionProblem& problem, bool decodes) {
  const int64_t value_dim = value_dim_of(problem);
  const bool in_chunks = size_of(problem.cache_dtype.value_or(problem.dtype)) == 2 &&
                         problem.head_dim % 8 == 0 && value_dim % 8 == 0;
  return first_kernel(kGpuKernels, {}, [&](const GpuKernel& kernel) {
    return in_chunks && kernel.decodes == decodes &&
           greater(problem.head_dim, value_dim) <= kernel.head;
  });
}

const GpuKernel& general_gpu_kernel() { return kGpuKernels.back(); }

bool suits_tensor_cores(const AttentionArgs& args) {
  return args.k.dtype != DType::int8 && gpu::is_in_chunks(args.q) && gpu::is_in_chunks(args.k) &&
         gpu::is_in_chunks(args.v) && gpu::is_in_chunks(args.out);
}

const RowEntries& row_entries(const Checks& checks) {
  return first_kernel(kRowKernels, active_features()).entries(checks);
}

std::vector<KernelList> kernel_lists() {
  return {{"attention", kCpuKernels, kGpuKernels, kAscendKernel},
          {"append_kv, merge_attention", kRowKernels}};
}

}  // namespace tilery::ops::attention
