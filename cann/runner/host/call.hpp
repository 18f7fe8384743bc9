// The one call that a process makes, of which every context is a view.
#pragma once

#include "job.hpp"

namespace tilery::cann {

// Reads the call's tensors and attributes.
void load_call(const Job& job);

void set_compile_info(void* info);

}  // namespace tilery::cann
