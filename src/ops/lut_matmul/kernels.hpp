#pragma once

#include "ops/lut_matmul/cpu/fit_kernels.hpp"
#include "ops/lut_matmul/cpu/kernels.hpp"
#include "ops/lut_matmul/cuda/packed_form.hpp"
#include "ops/lut_matmul/cuda/records.hpp"
#include "plan/kernel.hpp"
#include "tilery/lut_matmul.hpp"

namespace tilery::ops::lut_matmul {

inline constexpr int64_t kAnyTable = 255;

template <class Entries>
struct CpuKernel : BuiltKernel<Entries> {
  Sums sums = Sums::bytes;
  Feed feed = Feed::slabs;
  int64_t widest_table = kAnyTable;  // From the lowest entry to the highest.
  int64_t most_rows = kInt64Max;
  std::string_view core_family{};  // If not empty, the row is only for that.

  Multiply multiply_in(const Entries& entries) const {
    return entries.multiply[static_cast<int>(sums)][static_cast<int>(feed)];
  }
};

// A plan's kernels, from that for the narrowest tables to that for the widest that it serves.
// A call takes the same one with any plan, or its bits would depend on the plan.
template <class Entries>
class CpuKernels {
 public:
  CpuKernels() = default;
  CpuKernels(const LutMatmulProblem& problem, const Target& target);

  std::span<const CpuKernel<Entries>* const> all() const { return {kernels_.data(), count_}; }
  const CpuKernel<Entries>& for_tables(LutTableRange range) const;

 private:
  std::array<const CpuKernel<Entries>*, 3> kernels_{};
  size_t count_ = 0;
  int64_t group_k_ = 0;
};

struct GpuKernel : Kernel {
  int shape = 0;  // As in cuda::Layout.
  int64_t fewest_rows = 0;
  bool needs_full_card = false;  // Its blocks are so large that too few would leave cores idle.
  bool takes_scales = true;
  int64_t format = 1;  // Of the weights.

  cuda::BlockShape block() const {
    return format == 1 ? cuda::kBlockShapes[shape] : cuda::kPackedShapes[shape];
  }
};

const GpuKernel& choose_gpu_kernel(const LutMatmulProblem& problem, const cuda::RecordForm& form,
                                   const Target& target);
const GpuKernel& choose_gpu_kernel(const LutMatmulProblem& problem, const cuda::PackedForm& form,
                                   const Target& target);
std::vector<Buffer> buffers_of(const cuda::BlockShape& shape, const cuda::RecordForm& form);
std::vector<Buffer> buffers_of(const cuda::BlockShape& shape, const cuda::PackedForm& form);

inline constexpr Kernel kAscendKernel = on_ascend("blocks");

// For lut_quantize, on this CPU.
const FitEntries& fit_entries(const Checks& checks);

}  // namespace tilery::ops::lut_matmul
