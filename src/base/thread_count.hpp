// What num_threads() follows until set_num_threads() is called.
#pragma once

#include <cstdint>
#include <string>

namespace tilery {

inline constexpr int64_t kMaxThreads = 1024;

// Makes this the calling thread's count, in place of OpenMP's. For a framework that keeps its own.
void follow_thread_count(int64_t count);

// The CPUs' worth of time that this process's control groups allow, rounded up, or kMaxThreads.
// `root` is put in front of /proc and /sys.
int64_t cpu_quota(const std::string& root = "");

}  // namespace tilery
