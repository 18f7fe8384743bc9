#include "sites.hpp"

#include <dlfcn.h>
#include <link.h>

#include <algorithm>
#include <array>
#include <map>
#include <stdexcept>
#include <vector>

namespace tilery::cann {
namespace {

// Enough to get past the stand-in's own inline functions.
using Stack = std::array<int32_t, 5>;

struct Frame {
  const Frame* caller;
  const void* return_address;
};

uintptr_t module_begin = 0;
uintptr_t module_end = 0;
std::map<Stack, Site> sites;
std::vector<Stack> stacks;

int note_extent(dl_phdr_info* module, size_t /*size*/, void* path) {
  if (*static_cast<std::string*>(path) != module->dlpi_name) return 0;
  module_begin = module->dlpi_addr;
  for (int i = 0; i < module->dlpi_phnum; ++i) {
    const auto& segment = module->dlpi_phdr[i];
    module_end = std::max<uintptr_t>(module_end, module_begin + segment.p_vaddr + segment.p_memsz);
  }
  return 1;
}

}  // namespace

void* load_module(const std::string& path) {
  void* module = dlopen(path.c_str(), RTLD_LAZY);
  if (module == nullptr) throw std::runtime_error(dlerror());
  std::string name = path;
  dl_iterate_phdr(note_extent, &name);
  return module;
}

int64_t offset_in_module(const void* address) {
  const auto place = reinterpret_cast<uintptr_t>(address);
  return place >= module_begin && place < module_end ? place - module_begin : -1;
}

Site here() {
  constexpr int kMaxRunnerFrames = 16;
  Stack stack{};
  size_t depth = 0;
  const auto* frame = static_cast<const Frame*>(__builtin_frame_address(0));
  for (int skipped = 0; depth < stack.size() && skipped < kMaxRunnerFrames;) {
    const int64_t offset = offset_in_module(frame->return_address);
    if (offset < 0 && depth > 0) break;
    if (offset < 0) ++skipped;
    if (offset >= 0) stack[depth++] = static_cast<int32_t>(offset - 1);  // Inside the call itself.
    // The chain ends, or leaves our code, where it stops climbing a stack.
    if (frame->caller <= frame || frame->caller > frame + (1 << 20)) break;
    frame = frame->caller;
  }
  const auto [place, is_new] = sites.try_emplace(stack, static_cast<Site>(stacks.size()));
  if (is_new) stacks.push_back(stack);
  return place->second;
}

Json offsets_of(Site site) { return stacks[static_cast<size_t>(site)]; }

std::string line_of(Site site) { return "{line " + offsets_of(site).text + "}"; }

std::string buffer_made_at(Site site) { return "{buffer " + offsets_of(site).text + "}"; }

}  // namespace tilery::cann
