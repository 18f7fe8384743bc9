#include "plan/kernel.hpp"

#include <utility>

namespace tilery {
namespace {

thread_local KernelLog* innermost_log = nullptr;

}  // namespace

std::string Kernel::name() const {
  std::string name(kind == TargetKind::cpu    ? name_of(isa)
                   : kind == TargetKind::cuda ? "sm80"
                                              : "ascend");
  return std::move(name.append(".").append(variant));
}

void admit(const Kernel& kernel, const Checks& checks) {
  if (!runs_with(kernel, cpu_features() | active_features())) {
    checks.fail("the plan's kernel is ", kernel.name(), ", but this CPU lacks ",
                name_of(kernel.isa), "; make the plan for the target 'host'");
  }
  if (kernel.kind == TargetKind::cpu && !facts_of(kernel.isa).built) {
    checks.fail("the plan's kernel is ", kernel.name(), ", but this build has none for ",
                name_of(kernel.isa), "; install tilery again on this machine");
  }
  for (KernelLog* log = innermost_log; log != nullptr; log = log->outer_) {
    log->kernels_.insert(&kernel);
  }
}

KernelLog::KernelLog() : outer_(std::exchange(innermost_log, this)) {}
KernelLog::~KernelLog() { innermost_log = outer_; }

}  // namespace tilery
