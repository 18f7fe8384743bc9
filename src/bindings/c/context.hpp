// A TileryContext as C++ takes it, and what every operator's C call does with one.
#pragma once

#include "bindings/c/call.hpp"
#include "ops/run.hpp"

namespace tilery::c {

class LentContext final : private Executor {
 public:
  LentContext(const Call& call, const TileryContext* context)
      : given_(context != nullptr ? call.read("context", context) : TileryContext{}) {
    call.in_range("workspace_bytes", given_.workspace_bytes, 0, kInt64Max);
    call.require(given_.workspace != nullptr || given_.workspace_bytes == 0,
                 "workspace is null, but workspace_bytes is ", given_.workspace_bytes);
    if (given_.run_workers != nullptr)
      call.in_range("concurrency", given_.concurrency, 1, kInt32Max);
  }

  // It points back at this object.
  Context get() {
    return {
        {static_cast<std::byte*>(given_.workspace), static_cast<size_t>(given_.workspace_bytes)},
        given_.run_workers != nullptr ? this : nullptr,
        given_.stream};
  }

 private:
  int concurrency() const override { return static_cast<int>(given_.concurrency); }
  void run(int workers, Task task, void* state) override {
    given_.run_workers(given_.pool, workers, task, state);
  }

  TileryContext given_;
};

// Makes the plan and finds the workspace, where the caller has not.
template <class Checked>
void run_operator(LentContext&& lent, const TileryPlan* given, const Checked& call) {
  run_with_workspace(call, plan_for(call, given != nullptr ? &given->value : nullptr), lent.get());
}

}  // namespace tilery::c
