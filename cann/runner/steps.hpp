// The steps of one call of an operator. Each is a process of its own.
#pragma once

#include "job.hpp"

namespace tilery::cann {

void describe();
void infer(const Job& job);
void tile(const Job& job);
void launch(const Job& job, void* kernel_module);

// Does the step that the job in this file names. It does not return.
[[noreturn]] void run_job(const char* path);

}  // namespace tilery::cann
