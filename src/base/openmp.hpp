// The default threads. They are OpenMP's because PyTorch's are: a second pool would fight the first
// for the cores. In a build without OpenMP there is one.
#pragma once

#include "base/function_ref.hpp"

namespace tilery::openmp {

int thread_count();  // What OpenMP itself would use on this thread.
int processor_count();

// Calls body(thread, threads) on each of `wanted` threads, or of as many as the system gives.
// Thread 0 is the caller's. `body` must not throw.
void run_team(int wanted, FunctionRef<void(int, int)> body);

}  // namespace tilery::openmp
