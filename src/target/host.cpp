#include <unistd.h>

#include "target/isa.hpp"
#include "tilery/context.hpp"
#include "tilery/target.hpp"

namespace tilery {
namespace {

// Some virtual machines report no caches. They get sizes that any recent core has.
int64_t cache_bytes(int name, int64_t usual_bytes) {
  const int64_t bytes = sysconf(name);
  return bytes > 0 ? bytes : usual_bytes;
}

}  // namespace

Target host_target() {
  // Asked once: in a virtual machine, each question traps to the hypervisor.
  static const Target caches{
      .name = "host",
      .memories = {{"l1", cache_bytes(_SC_LEVEL1_DCACHE_SIZE, 32 << 10)},
                   {"l2", cache_bytes(_SC_LEVEL2_CACHE_SIZE, 512 << 10)}},
      .shared_cache_bytes = cache_bytes(_SC_LEVEL3_CACHE_SIZE, 8 << 20),
  };
  Target target = caches;
  target.cores = target.vector_cores = num_threads();
  target.isa = name_of(active_isa());
  return target;
}

}  // namespace tilery
