// A kernel is one row of a table, in its operator's kernels.cpp. A planner takes the first row that
// suits, and `run` calls that one. An operator's rows add what it needs to know of them.
#pragma once

#include <set>

#include "base/checks.hpp"
#include "target/isa.hpp"
#include "tilery/target.hpp"

namespace tilery {

struct Kernel {
  TargetKind kind = TargetKind::cpu;
  Isa isa = Isa::portable;  // On a CPU: it needs the features of this.
  std::string_view variant{};

  std::string name() const;  // Such as "avx2.decode4" or "sm80.by_rows".
};

constexpr Kernel on_gpu(std::string_view variant) {
  return {.kind = TargetKind::cuda, .variant = variant};
}

// It gives a plan its blocks and buffers. tilery has no code for it to run.
constexpr Kernel on_ascend(std::string_view variant) {
  return {.kind = TargetKind::ascend, .variant = variant};
}

// Refuses a kernel that this CPU cannot run, and tells the thread's KernelLog of any other.
void admit(const Kernel& kernel, const Checks& checks);

template <class Entries>
struct BuiltKernel : Kernel {
  const Entries& (*find_entries)() = nullptr;  // Null, for another architecture.

  const Entries& entries(const Checks& checks) const {
    admit(*this, checks);
    return find_entries();
  }
};

template <Isa kIsa, class Entries>
constexpr BuiltKernel<Entries> on_cpu(std::string_view variant) {
  BuiltKernel<Entries> kernel{{.isa = kIsa, .variant = variant}};
  if constexpr (facts_of(kIsa).built) kernel.find_entries = entries_in<Entries, kIsa>;
  return kernel;
}

inline bool runs_with(const Kernel& kernel, Features features) {
  return has_all(features, facts_of(kernel.isa).features);
}

// The last row of a table must suit whatever is left.
template <class Row, size_t kRows, class Suits>
const Row& first_kernel(const std::array<Row, kRows>& table, Features features,
                        const Suits& suits) {
  return *std::find_if(table.begin(), table.end() - 1,
                       [&](const Row& row) { return runs_with(row, features) && suits(row); });
}

template <class Row, size_t kRows>
const Row& first_kernel(const std::array<Row, kRows>& table, Features features) {
  return first_kernel(table, features, [](const Row&) { return true; });
}

// The kernels of some calls, for `tilery targets` and the tests.
struct KernelList {
  template <class... Tables>
  KernelList(std::string_view names, const Tables&... tables) : calls(names) {
    (add(tables), ...);
  }

  void add(const Kernel& kernel) { kernels.push_back(&kernel); }

  template <class Row, size_t kRows>
  void add(const std::array<Row, kRows>& table) {
    for (const Kernel& kernel : table) add(kernel);
  }

  std::string_view calls;
  std::vector<const Kernel*> kernels;
};

// While it lives, it collects the kernels that this thread's calls run.
class KernelLog {
 public:
  KernelLog();
  ~KernelLog();
  KernelLog(const KernelLog&) = delete;
  KernelLog& operator=(const KernelLog&) = delete;

  const std::set<const Kernel*>& kernels() const { return kernels_; }

 private:
  friend void admit(const Kernel& kernel, const Checks& checks);

  KernelLog* outer_;
  std::set<const Kernel*> kernels_;
};

}  // namespace tilery
