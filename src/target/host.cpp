#include <unistd.h>

#include <fstream>
#include <string>

#include "target/isa.hpp"
#include "tilery/context.hpp"
#include "tilery/target.hpp"

namespace tilery {
namespace {

// The first core's cache for data at that level, as Linux lists it; or 0.
int64_t listed_cache_bytes(int level) {
  for (int index = 0;; ++index) {
    const std::string folder = "/sys/devices/system/cpu/cpu0/cache/index" + std::to_string(index);
    int found_level = 0;
    std::string type;
    int32_t kib = 0;
    if (!(std::ifstream(folder + "/level") >> found_level)) return 0;
    std::ifstream(folder + "/type") >> type;
    std::ifstream(folder + "/size") >> kib;
    if (found_level == level && type != "Instruction") return int64_t{kib} << 10;
  }
}

// On Arm only the kernel may ask the CPU, so sysconf() knows no size. Some virtual machines report
// no caches at all. They get sizes that any recent core has.
int64_t cache_bytes(int level, int name, int64_t usual_bytes) {
  int64_t bytes = sysconf(name);
  if (bytes <= 0) bytes = listed_cache_bytes(level);
  return bytes > 0 ? bytes : usual_bytes;
}

}  // namespace

Target host_target() {
  // Asked once: in a virtual machine, each question traps to the hypervisor.
  static const Target caches{
      .name = "host",
      .memories = {{"l1", cache_bytes(1, _SC_LEVEL1_DCACHE_SIZE, 32 << 10)},
                   {"l2", cache_bytes(2, _SC_LEVEL2_CACHE_SIZE, 512 << 10)}},
      .shared_cache_bytes = cache_bytes(3, _SC_LEVEL3_CACHE_SIZE, 8 << 20),
  };
  Target target = caches;
  target.cores = target.vector_cores = num_threads();
  target.isa = name_of(active_isa());
  return target;
}

}  // namespace tilery
