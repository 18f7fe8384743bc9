#pragma once

#include "ops/attention/cpu/kernels.hpp"
#include "ops/attention/cpu/row_kernels.hpp"
#include "plan/kernel.hpp"
#include "tilery/attention.hpp"

namespace tilery::ops::attention {

// A request's kernel follows from these alone, so its bits are the same in any batch.
struct RequestShape {
  DType dtype = DType::float32;
  bool int8_cache = false;
  int64_t head_dim = 0;
  int64_t rows = 0;           // To a KV head: queries times the heads of a group.
  bool wants_decode = false;  // However many rows it has.
};

// A way to attend, whatever it is compiled for.
struct Method {
  std::string_view name;
  Attend DecodeEntries::* decode = nullptr;  // Null for prefill.
  Multiplies multiplies = Multiplies::floats;
  Range rows{};  // That it takes by choice.

  bool decodes() const { return decode != nullptr; }
  bool is_staged() const { return decode == &DecodeEntries::staged; }
  Attend in(const Entries& entries) const {
    return decodes() ? entries.decode[static_cast<int>(multiplies)].*decode : entries.prefill;
  }
};

struct CpuKernel : BuiltKernel<Entries> {
  Method method;
  std::optional<DType> only_for{};
};

const CpuKernel& choose_cpu_kernel(const RequestShape& shape, const Target& target);

// A GPU takes a batch with the same two kernels on tensor cores, or else by rows.
struct GpuKernel : Kernel {
  bool decodes = false;
  int head = 0;  // The size to which it pads heads; 0 if it works by rows.
  std::vector<Buffer> (*buffers)() = nullptr;
  int64_t block_rows = 1;
  int64_t block_keys = 0;
};

const GpuKernel& choose_gpu_kernel(const AttentionProblem& problem, bool decodes);
const GpuKernel& general_gpu_kernel();

// What only a call shows. If this does not hold, it takes the general kernel.
bool suits_tensor_cores(const AttentionArgs& args);

inline constexpr Kernel kAscendKernel = on_ascend("blocks");

// For append_kv, merge_attention and the rotary embedding, on this CPU.
const RowEntries& row_entries(const Checks& checks);

}  // namespace tilery::ops::attention
