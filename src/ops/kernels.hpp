// Every operator's kernels.
#pragma once

#include "operator_list.hpp"
#include "plan/kernel.hpp"

namespace tilery::ops {

#define TILERY_DECLARE_KERNELS(op)        \
  namespace op {                          \
  std::vector<KernelList> kernel_lists(); \
  }
TILERY_EACH_OPERATOR(TILERY_DECLARE_KERNELS)

inline std::vector<KernelList> all_kernel_lists() {
  std::vector<KernelList> all;
#define TILERY_ADD_KERNELS(op) std::ranges::move(op::kernel_lists(), std::back_inserter(all));
  TILERY_EACH_OPERATOR(TILERY_ADD_KERNELS)
  return all;
}

}  // namespace tilery::ops
