// What `tilery llama` preloads. It loads the plug-in when the program first asks ggml for a device.
//
// Most builds of llama.cpp ignore GGML_BACKEND_PATH. Preloading the plug-in itself would bring our
// C++ and OpenMP runtimes into every child process, ahead of the newer ones that it may need.
#include <unistd.h>

#include <cerrno>
#include <cstdlib>

#include "ggml/find_library.hpp"

namespace {

bool has_spoken = false;  // Or has left that to the plug-in.

// Its children say nothing unless they use ggml.
bool is_launched_process() {
  const char* pid = std::getenv("TILERY_LLAMA_PID");
  return pid != nullptr && std::strtol(pid, nullptr, 10) == getpid();
}

[[gnu::constructor]] void at_start() {
  if (!is_launched_process() || tilery::ggml::find_library() != nullptr) return;
  has_spoken = true;
  std::fprintf(stderr,
               "tilery: %s has no shared library of ggml; no weights are taken until it loads one, "
               "or starts a program that has\n",
               program_invocation_short_name);
}

[[gnu::destructor]] void at_exit() {
  if (is_launched_process() && !has_spoken)
    std::fputs("tilery: took no weights, since no model was run\n", stderr);
}

}  // namespace

extern "C" [[gnu::visibility("default")]] void* ggml_backend_dev_by_type(int type) {
  void* library = tilery::ggml::find_library();
  if (library == nullptr) library = RTLD_NEXT;
  const auto real = reinterpret_cast<void* (*)(int)>(dlsym(library, "ggml_backend_dev_by_type"));
  void* device = real != nullptr ? real(type) : nullptr;
  if (device == nullptr) return nullptr;
  if (void* plugin = dlopen("libtilery_ggml.so", RTLD_NOW)) {
    reinterpret_cast<void (*)()>(dlsym(plugin, "tilery_ggml_attach"))();
  } else if (!has_spoken) {
    std::fprintf(stderr, "tilery: took no weights, since the plug-in did not load: %s\n",
                 dlerror());
  }
  has_spoken = true;
  return device;
}
