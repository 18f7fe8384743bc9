#include <fstream>
#include <string>

#include "target/cpu.hpp"
#include "target/isa.hpp"
#include "tilery/context.hpp"
#include "tilery/target.hpp"

namespace tilery {
namespace {

// The first core's cache for data at that level, as Linux lists it. sysconf() knows no size on Arm,
// and on an EPYC it adds up the caches of all the chiplets. Some virtual machines list none, and
// get sizes that any recent core has.
int64_t cache_bytes(int level, int64_t usual_bytes) {
  for (int index = 0;; ++index) {
    const std::string folder = "/sys/devices/system/cpu/cpu0/cache/index" + std::to_string(index);
    int found_level = 0;
    std::string type;
    int32_t kib = 0;
    if (!(std::ifstream(folder + "/level") >> found_level)) return usual_bytes;
    std::ifstream(folder + "/type") >> type;
    std::ifstream(folder + "/size") >> kib;
    if (found_level == level && type != "Instruction" && kib > 0) return int64_t{kib} << 10;
  }
}

}  // namespace

Target host_target() {
  // Plain numbers, which another thread can still read while the process exits.
  static const int64_t l1_bytes = cache_bytes(1, 32 << 10);
  static const int64_t l2_bytes = cache_bytes(2, 512 << 10);
  static const int64_t l3_bytes = cache_bytes(3, 8 << 20);
  Target target{.name = "host",
                .memories = {{"l1", l1_bytes}, {"l2", l2_bytes}},
                .shared_cache_bytes = l3_bytes};
  target.cores = target.vector_cores = num_threads();
  target.features = active_features();
  target.isa = name_of(best_isa_with(target.features));
  target.core_family = cpu_core_family();
  return target;
}

void complete_features(Target& cpu, const Checks& checks) {
  if (cpu.features != 0) return;
  if (cpu.isa.empty()) {
    cpu.features = active_features();
    cpu.isa = name_of(best_isa_with(cpu.features));
    if (cpu.core_family.empty()) cpu.core_family = cpu_core_family();
  } else if (const std::optional<Isa> isa = isa_named(cpu.isa)) {
    cpu.features = facts_of(*isa).features;
  } else {
    std::vector<std::string> names(kIsas.size());
    std::ranges::transform(kIsas, names.begin(), &IsaFacts::name);
    checks.fail("the target's isa is '", cpu.isa, "', but must be ", one_of(names));
  }
}

bool detail::compile_with_the_same_standard_library_as_tilery(
    const std::vector<std::string>* /*types*/) noexcept {
  return true;
}

}  // namespace tilery
