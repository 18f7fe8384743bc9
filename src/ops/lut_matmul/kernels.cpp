#include "ops/lut_matmul/kernels.hpp"

#include "ops/kernels.hpp"
#include "ops/lut_matmul/experts/plan.hpp"
#include "plan/memory_use.hpp"

namespace tilery::ops::lut_matmul {
namespace {

template <Isa kIsa>
constexpr BuiltKernel<MatmulEntries> matmul(std::string_view name) {
  return on_cpu<kIsa, MatmulEntries>(name);
}

template <Isa kIsa>
constexpr BuiltKernel<LinearEntries> linear(std::string_view name) {
  return on_cpu<kIsa, LinearEntries>(name);
}

// Two neighbouring products of such weights and int8 fit 16 bits.
constexpr int64_t kPairsFit = 128;

// After its name, a row has its sums, its feed, the widest table and the most rows that it takes.
//
// Decoding in registers is cheap beside the products for a few rows. With 512-bit VNNI it is cheap
// for any number on Zen, which has other pipes for it. On Intel's cores and on NEON it takes slots
// from the products.
constexpr auto kMatmulKernels = std::to_array<CpuKernel<MatmulEntries>>({
    {matmul<Isa::avx512vnni>("direct"), Sums::bytes, Feed::direct, kAnyTable, 8},
    {matmul<Isa::avx512vnni>("direct_zen"), Sums::bytes, Feed::direct, kAnyTable, kInt64Max, "zen"},
    {matmul<Isa::avx512vnni>("slabs"), Sums::bytes, Feed::slabs},
    {matmul<Isa::avx512>("narrow_direct"), Sums::narrow, Feed::direct, kNarrowWeights, 8},
    {matmul<Isa::avx512>("narrow_slabs"), Sums::narrow, Feed::slabs, kNarrowWeights},
    {matmul<Isa::avx512>("bytes_direct"), Sums::bytes, Feed::direct, kPairsFit, 8},
    {matmul<Isa::avx512>("bytes_slabs"), Sums::bytes, Feed::slabs, kPairsFit},
    {matmul<Isa::avx512>("halves_direct"), Sums::halves, Feed::direct, kAnyTable, 8},
    {matmul<Isa::avx512>("halves_slabs"), Sums::halves, Feed::slabs},
    {matmul<Isa::avxvnni>("direct"), Sums::bytes, Feed::direct, kAnyTable, 8},
    {matmul<Isa::avxvnni>("slabs"), Sums::bytes, Feed::slabs},
    {matmul<Isa::avx2>("narrow_direct"), Sums::narrow, Feed::direct, kNarrowWeights, 8},
    {matmul<Isa::avx2>("narrow_slabs"), Sums::narrow, Feed::slabs, kNarrowWeights},
    {matmul<Isa::avx2>("bytes_direct"), Sums::bytes, Feed::direct, kPairsFit, 8},
    {matmul<Isa::avx2>("bytes_slabs"), Sums::bytes, Feed::slabs, kPairsFit},
    {matmul<Isa::avx2>("halves_direct"), Sums::halves, Feed::direct, kAnyTable, 8},
    {matmul<Isa::avx2>("halves_slabs"), Sums::halves, Feed::slabs},
    {matmul<Isa::neoni8mm>("direct"), Sums::bytes, Feed::direct, kAnyTable, 4},
    {matmul<Isa::neoni8mm>("slabs"), Sums::bytes, Feed::slabs},
    {matmul<Isa::neondot>("direct"), Sums::bytes, Feed::direct, kAnyTable, 4},
    {matmul<Isa::neondot>("slabs"), Sums::bytes, Feed::slabs},
    {matmul<Isa::neon>("direct"), Sums::bytes, Feed::direct, kAnyTable, 4},
    {matmul<Isa::neon>("slabs"), Sums::bytes, Feed::slabs},
    {matmul<Isa::portable>("bytes_slabs"), Sums::bytes, Feed::slabs, kPairsFit},
    {matmul<Isa::portable>("halves_slabs"), Sums::halves, Feed::slabs},
});

// lut_linear can shift its tables to lie either side of 0: see centre_of().
constexpr int64_t kNarrowWidth = 2 * kNarrowWeights;

// Rows that differ only by Feed round x alike and add in the same order, so the bits of a row of x
// do not depend on how many there are.
constexpr auto kLinearKernels = std::to_array<CpuKernel<LinearEntries>>({
    {linear<Isa::avx512vnni>("direct"), Sums::bytes, Feed::direct, kAnyTable, 8},
    {linear<Isa::avx512vnni>("direct_zen"), Sums::bytes, Feed::direct, kAnyTable, kInt64Max, "zen"},
    {linear<Isa::avx512vnni>("slabs"), Sums::bytes, Feed::slabs},
    {linear<Isa::avx512>("narrow_direct"), Sums::narrow, Feed::direct, kNarrowWidth, 8},
    {linear<Isa::avx512>("narrow_slabs"), Sums::narrow, Feed::slabs, kNarrowWidth},
    {linear<Isa::avx512>("bytes_direct"), Sums::bytes, Feed::direct, kAnyTable, 8},
    {linear<Isa::avx512>("bytes_slabs"), Sums::bytes, Feed::slabs},
    {linear<Isa::avxvnni>("direct"), Sums::bytes, Feed::direct, kAnyTable, 8},
    {linear<Isa::avxvnni>("slabs"), Sums::bytes, Feed::slabs},
    {linear<Isa::avx2>("narrow_direct"), Sums::narrow, Feed::direct, kNarrowWidth, 8},
    {linear<Isa::avx2>("narrow_slabs"), Sums::narrow, Feed::slabs, kNarrowWidth},
    {linear<Isa::avx2>("bytes_direct"), Sums::bytes, Feed::direct, kAnyTable, 8},
    {linear<Isa::avx2>("bytes_slabs"), Sums::bytes, Feed::slabs},
    {linear<Isa::neoni8mm>("direct"), Sums::bytes, Feed::direct, kAnyTable, 4},
    {linear<Isa::neoni8mm>("slabs"), Sums::bytes, Feed::slabs},
    {linear<Isa::neondot>("direct"), Sums::bytes, Feed::direct, kAnyTable, 4},
    {linear<Isa::neondot>("slabs"), Sums::bytes, Feed::slabs},
    {linear<Isa::neon>("direct"), Sums::bytes, Feed::direct, kAnyTable, 4},
    {linear<Isa::neon>("slabs"), Sums::bytes, Feed::slabs},
    {linear<Isa::portable>("bytes_slabs"), Sums::bytes, Feed::slabs},
});

// With few rows the weights' bytes are the limit. dp4a's lanes add up their sums only at the end,
// and scales would need that after each span.
constexpr auto kGpuKernels = std::to_array<GpuKernel>({
    {on_gpu("mma128"), /*shape=*/3, /*fewest_rows=*/65, /*needs_full_card=*/true},
    {on_gpu("mma64"), /*shape=*/2, /*fewest_rows=*/17, /*needs_full_card=*/true},
    {on_gpu("mma16"), /*shape=*/1, /*fewest_rows=*/2},
    {on_gpu("dp4a"), /*shape=*/0, /*fewest_rows=*/0, /*needs_full_card=*/false,
     /*takes_scales=*/false},
});

// lut_linear's, for weights of format 2.
constexpr auto kPackedGpuKernels = std::to_array<GpuKernel>({
    {on_gpu("packed64"), /*shape=*/1, /*fewest_rows=*/17, /*needs_full_card=*/true,
     /*takes_scales=*/true, /*format=*/2},
    {on_gpu("packed16"), /*shape=*/0, /*fewest_rows=*/0, /*needs_full_card=*/false,
     /*takes_scales=*/true, /*format=*/2},
});

constexpr std::array kFitKernels{
    on_cpu<Isa::avx512, FitEntries>("fit"),
    on_cpu<Isa::avx2, FitEntries>("fit"),
    on_cpu<Isa::neon, FitEntries>("fit"),
    on_cpu<Isa::portable, FitEntries>("fit"),
};

template <class Entries>
constexpr bool kIsLinear = std::is_same_v<Entries, LinearEntries>;

template <class Entries>
constexpr const auto& table_of() {
  if constexpr (kIsLinear<Entries>) {
    return kLinearKernels;
  } else {
    return kMatmulKernels;
  }
}

// With half as many products to a span, tables may be twice as wide.
template <class Entries>
int64_t widest_table_of(const CpuKernel<Entries>& kernel, int64_t group_k) {
  const bool is_doubled =
      kIsLinear<Entries> && kernel.sums == Sums::narrow && group_k == kHalfGrain;
  return kernel.widest_table * (is_doubled ? 2 : 1);
}

template <class Entries>
bool suits(const CpuKernel<Entries>& kernel, const LutMatmulProblem& problem) {
  const bool is_aligned =
      has_aligned_groups(problem.k, problem.group.k, problem.bits, kIsLinear<Entries>);
  if (kIsLinear<Entries> && kernel.sums == Sums::narrow && !is_aligned) return false;
  const int64_t columns = register_tile(kernel.isa, kernel.feed).columns;
  return problem.m <= kernel.most_rows &&
         (kernel.feed == Feed::slabs ||
          (is_aligned && shares_tables(columns, problem.n, problem.group.n)));
}

int64_t width_of(LutTableRange range) { return range.highest - range.lowest; }

}  // namespace

template <class Entries>
CpuKernels<Entries>::CpuKernels(const LutMatmulProblem& problem, const Target& target)
    : group_k_(problem.group.k) {
  for (int64_t served = -1; served < width_of(problem.table_range); ++count_) {
    kernels_.at(count_) =
        &first_kernel(table_of<Entries>(), target.features, [&](const CpuKernel<Entries>& kernel) {
          const bool is_for_core =
              kernel.core_family.empty() || kernel.core_family == target.core_family;
          return is_for_core && widest_table_of(kernel, group_k_) > served &&
                 suits(kernel, problem);
        });
    served = widest_table_of(*kernels_[count_], group_k_);
  }
}

template <class Entries>
const CpuKernel<Entries>& CpuKernels<Entries>::for_tables(LutTableRange range) const {
  size_t i = 0;
  while (widest_table_of(*kernels_[i], group_k_) < width_of(range)) ++i;
  return *kernels_[i];
}

template class CpuKernels<MatmulEntries>;
template class CpuKernels<LinearEntries>;

std::vector<Buffer> buffers_of(const cuda::BlockShape& shape, const cuda::RecordForm& form) {
  const int64_t slabs = shape.slabs_in_memory(form.spans);
  std::vector<Buffer> buffers{
      {"shared", "activations", shape.x_bytes() + shape.x_scale_bytes(form.spans), slabs},
      {"shared", "weights", int64_t{shape.panels()} * form.record_bytes(), slabs},
      {"registers", "sums", int64_t{4} * shape.rows * shape.columns()}};
  const int64_t more = form.shared_bytes(shape) - slabs * form.slab_bytes(shape);
  if (more > 0) buffers.push_back({"shared", "results, beyond those", more});
  return buffers;
}

std::vector<Buffer> buffers_of(const cuda::BlockShape& shape, const cuda::PackedForm& form) {
  return {{"shared", "activations", form.x_bytes(shape), shape.stages},
          {"shared", "weights", int64_t{shape.panels()} * form.panel_bytes(), shape.stages},
          {"shared", "scales and minimums", form.term_bytes(shape)},
          {"registers", "sums", int64_t{4} * shape.rows * shape.columns()}};
}

namespace {

// The largest block that M can fill, that leaves no multiprocessor idle, and that fits.
template <class Form>
const GpuKernel& largest_useful(std::span<const GpuKernel> kernels, bool scaled,
                                const LutMatmulProblem& problem, const Form& form,
                                const Target& target) {
  const GpuKernel* smallest = nullptr;
  for (const GpuKernel& kernel : kernels) {
    if (scaled && !kernel.takes_scales) continue;
    smallest = &kernel;
    const cuda::BlockShape shape = kernel.block();
    const int64_t blocks = ceil_div(problem.m, shape.rows) * ceil_div(problem.n, shape.columns());
    const bool useful =
        problem.m >= kernel.fewest_rows && (!kernel.needs_full_card || 2 * blocks > target.cores);
    if (useful && fits(buffers_of(shape, form), target)) break;
  }
  return *smallest;
}

}  // namespace

const GpuKernel& choose_gpu_kernel(const LutMatmulProblem& problem, const cuda::RecordForm& form,
                                   const Target& target) {
  return largest_useful(kGpuKernels, form.scale_bytes > 0, problem, form, target);
}

const GpuKernel& choose_gpu_kernel(const LutMatmulProblem& problem, const cuda::PackedForm& form,
                                   const Target& target) {
  return largest_useful(kPackedGpuKernels, true, problem, form, target);
}

const FitEntries& fit_entries(const Checks& checks) {
  return first_kernel(kFitKernels, active_features()).entries(checks);
}

std::vector<KernelList> kernel_lists() {
  KernelList scaled("lut_linear", kLinearKernels);
  for (const GpuKernel& kernel : kGpuKernels) {
    if (kernel.takes_scales) scaled.add(kernel);
  }
  scaled.add(kPackedGpuKernels);
  return {{"lut_matmul", kMatmulKernels, kGpuKernels, kAscendKernel},
          scaled,
          {"lut_quantize", kFitKernels},
          experts::row_kernel_list()};
}

}  // namespace tilery::ops::lut_matmul
