#include "ops/attention/kernels.hpp"

#include "gpu/chunks.hpp"
#include "ops/attention/cuda/memory.hpp"
#include "ops/attention/problem.hpp"
#include "ops/kernels.hpp"

namespace tilery::ops::attention {
namespace {

using enum Multiplies;

constexpr Range kUpToTwo{1, 3};
constexpr Range kFiveToEight{5, 9};
constexpr Range kDirect{1, kMaxDirectRows + 1};
constexpr Range kStaged{1, kMaxDecodeRows + 1};

constexpr Method kDecode2{"decode2", &DecodeEntries::direct2, floats, kUpToTwo};
constexpr Method kDecode4{"decode4", &DecodeEntries::direct4, floats, kDirect};
constexpr Method kDecode8{"decode8", &DecodeEntries::direct8, floats, kFiveToEight};
constexpr Method kDecodeMany{"decode_staged", &DecodeEntries::staged, floats, kStaged};
constexpr Method kInteger2{"integer2", &DecodeEntries::direct2, integers, kUpToTwo};
constexpr Method kInteger4{"integer4", &DecodeEntries::direct4, integers, kDirect};
constexpr Method kInteger8{"integer8", &DecodeEntries::direct8, integers, kFiveToEight};
constexpr Method kIntegerMany{"integer_staged", &DecodeEntries::staged, integers, kStaged};
constexpr Method kWidened2{"widened2", &DecodeEntries::direct2, widened, kUpToTwo};
constexpr Method kWidened4{"widened4", &DecodeEntries::direct4, widened, kDirect};
constexpr Method kWidenedMany{"widened_staged", &DecodeEntries::staged, widened, kStaged};
constexpr Method kPrefill{"prefill"};

bool suits(const Method& method, const RequestShape& shape) {
  if (!method.decodes()) return true;
  if (shape.int8_cache == (method.multiplies == floats)) return false;
  // The queries are rounded to 16 bits, which would lose some of a float32.
  if (method.multiplies == integers &&
      (shape.dtype == DType::float32 || shape.head_dim > kMaxIntegerDepth))
    return false;
  return method.rows.contains(shape.rows) || (method.is_staged() && shape.wants_decode);
}

template <Isa kIsa>
constexpr CpuKernel row(const Method& method, std::optional<DType> only_for = {}) {
  return {on_cpu<kIsa, Entries>(method.name), method, only_for};
}

// Whatever rows an instruction set multiplies in one way, it must take all others in that way too.
constexpr std::array kCpuKernels{
    row<Isa::avx512bf16>(kDecode2, DType::bfloat16),
    row<Isa::avx512bf16>(kDecode8, DType::bfloat16),
    row<Isa::avx512bf16>(kDecode4, DType::bfloat16),
    row<Isa::avx512bf16>(kDecodeMany, DType::bfloat16),
    row<Isa::avx512bf16>(kInteger2, DType::bfloat16),
    row<Isa::avx512bf16>(kInteger8, DType::bfloat16),
    row<Isa::avx512bf16>(kInteger4, DType::bfloat16),
    row<Isa::avx512bf16>(kIntegerMany, DType::bfloat16),
    row<Isa::avx512bf16>(kWidened4, DType::bfloat16),
    row<Isa::avx512bf16>(kWidenedMany, DType::bfloat16),
    row<Isa::avx512bf16>(kPrefill, DType::bfloat16),
    row<Isa::avx512>(kDecode2),
    row<Isa::avx512>(kDecode8),
    row<Isa::avx512>(kDecode4),
    row<Isa::avx512>(kDecodeMany),
    row<Isa::avx512>(kInteger2),
    row<Isa::avx512>(kInteger8),
    row<Isa::avx512>(kInteger4),
    row<Isa::avx512>(kIntegerMany),
    row<Isa::avx512>(kWidened4),
    row<Isa::avx512>(kWidenedMany),
    row<Isa::avx512>(kPrefill),
    row<Isa::avx2>(kDecode2),
    row<Isa::avx2>(kDecode4),
    row<Isa::avx2>(kDecodeMany),
    row<Isa::avx2>(kInteger2),
    row<Isa::avx2>(kInteger4),
    row<Isa::avx2>(kIntegerMany),
    row<Isa::avx2>(kWidened4),
    row<Isa::avx2>(kWidenedMany),
    row<Isa::avx2>(kPrefill),
    // NEON multiplies floats faster than halves, which pays for widening.
    row<Isa::neonbf16>(kDecode2, DType::bfloat16),
    row<Isa::neonbf16>(kDecode4, DType::bfloat16),
    row<Isa::neonbf16>(kDecodeMany, DType::bfloat16),
    row<Isa::neonbf16>(kWidened2, DType::bfloat16),
    row<Isa::neonbf16>(kWidened4, DType::bfloat16),
    row<Isa::neonbf16>(kWidenedMany, DType::bfloat16),
    row<Isa::neonbf16>(kPrefill, DType::bfloat16),
    row<Isa::neon>(kDecode2),
    row<Isa::neon>(kDecode4),
    row<Isa::neon>(kDecodeMany),
    row<Isa::neon>(kWidened2),
    row<Isa::neon>(kWidened4),
    row<Isa::neon>(kWidenedMany),
    row<Isa::neon>(kPrefill),
    row<Isa::portable>(kDecode4),
    row<Isa::portable>(kDecodeMany),
    row<Isa::portable>(kWidened4),
    row<Isa::portable>(kWidenedMany),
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
    return kernel.only_for.value_or(shape.dtype) == shape.dtype && suits(kernel.method, shape);
  });
}

// Tensor cores take 16-bit elements, in rows of whole chunks.
const GpuKernel& choose_gpu_kernel(const AttentionProblem& problem, bool decodes) {
  const DType cache_dtype = problem.cache_dtype.value_or(problem.dtype);
  kChecks.require(!is_narrow_cache(problem.dtype, cache_dtype), "cache_dtype is ", cache_dtype,
                  ", but on a GPU it must be float32, as dtype is, or int8");
  const int64_t value_dim = value_dim_of(problem);
  const bool in_chunks =
      size_of(cache_dtype) == 2 && problem.head_dim % 8 == 0 && value_dim % 8 == 0;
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
