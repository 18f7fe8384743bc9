#include "base/thread_count.hpp"

#include <atomic>
#include <cstdlib>
#include <fstream>

#include "base/checks.hpp"
#include "base/math.hpp"
#include "base/openmp.hpp"
#include "tilery/context.hpp"

namespace tilery {
namespace {

std::atomic<int> chosen_count = 0;
thread_local int64_t followed_count = 0;

// Version 2 of the interface has both numbers in one file. No limit is "max" there, and -1 in 1.
int64_t quota_of_group(const std::string& folder) {
  int64_t time = 0;
  int64_t period = 0;
  if (!(std::ifstream(folder + "/cpu.max") >> time >> period)) {
    std::ifstream(folder + "/cpu.cfs_quota_us") >> time;
    std::ifstream(folder + "/cpu.cfs_period_us") >> period;
  }
  return time > 0 && period > 0 ? ceil_div(time, period) : kMaxThreads;
}

// OpenMP and PyTorch size their pools by the machine, a thread to each processor or to each core,
// even where a container has time for only a few. Any other count is somebody's choice.
int64_t within_quota(int64_t count) {
  static const int64_t quota =
      std::getenv("OMP_NUM_THREADS") != nullptr ? kMaxThreads : cpu_quota();
  static const int processors = openmp::processor_count();
  const bool sized_by_machine = count <= processors && processors <= 2 * count;
  return lesser(count, sized_by_machine ? quota : kMaxThreads);
}

}  // namespace

int64_t cpu_quota(const std::string& root) {
  int64_t quota = kMaxThreads;
  std::ifstream groups(root + "/proc/self/cgroup");
  std::string number;
  std::string controllers;
  std::string path;
  while (std::getline(groups, number, ':') && std::getline(groups, controllers, ':') &&
         std::getline(groups, path)) {
    const bool has_cpu = concat(",", controllers, ",").find(",cpu,") != std::string::npos;
    if (!has_cpu && !controllers.empty()) continue;
    const std::string top = concat(root, "/sys/fs/cgroup", has_cpu ? "/cpu" : "");
    // Any group above ours may set the limit. A container sees its own at the top.
    quota = lesser(quota, quota_of_group(top));
    for (; path.size() > 1 && path[0] == '/'; path.erase(path.rfind('/'))) {
      quota = lesser(quota, quota_of_group(top + path));
    }
  }
  return quota;
}

void follow_thread_count(int64_t count) { followed_count = count; }

void set_num_threads(int64_t count) {
  Checks("set_num_threads").in_range("the count", count, 1, kMaxThreads);
  chosen_count = static_cast<int>(count);
}

int num_threads() {
  if (const int chosen = chosen_count; chosen > 0) return chosen;
  const int64_t usual = followed_count > 0 ? followed_count : openmp::thread_count();
  return static_cast<int>(within_quota(usual));
}

}  // namespace tilery
