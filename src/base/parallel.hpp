#pragma once

#include <cstdint>

#include "base/function_ref.hpp"
#include "base/thread_count.hpp"
#include "tilery/context.hpp"

namespace tilery {

// The threads of an executor (null: the default ones), capped at `most`. Each works in the default
// floating-point mode, and stops when its caller is interrupted.
class Workers {
 public:
  Workers(Executor* executor, int64_t most);

  int count() const { return count_; }

  // Calls body(worker) once on each. If any throws, one of the exceptions is thrown here.
  void run(FunctionRef<void(int)> body) const;

  // Calls body(item, worker) for each item in [0, items), on whichever worker is free.
  void parallel_for(int64_t items, FunctionRef<void(int64_t, int)> body) const;

 private:
  Executor* executor_;
  int count_;
};

}  // namespace tilery
