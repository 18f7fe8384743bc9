// Finds ggml among the libraries that this process has loaded. It needs only the C library.
#pragma once

#include <dlfcn.h>
#include <link.h>

#include <cstdio>
#include <cstring>

namespace tilery::ggml {

// The one with the registry of devices, or null. It may be private to whoever opened it.
inline void* find_library() {
  struct Search {
    int to_skip;
    char path[4096];
  };
  const auto copy_next_path = [](dl_phdr_info* library, size_t, void* state) {
    auto& search = *static_cast<Search*>(state);
    const char* slash = std::strrchr(library->dlpi_name, '/');
    if (slash == nullptr || std::strncmp(slash, "/libggml", 8) != 0 || search.to_skip-- > 0)
      return 0;
    return std::snprintf(search.path, sizeof search.path, "%s", library->dlpi_name);
  };
  // dlopen may not be called while the list is being walked.
  for (int index = 0;; ++index) {
    Search search{index, {}};
    if (dl_iterate_phdr(copy_next_path, &search) == 0) return nullptr;
    void* library = dlopen(search.path, RTLD_LAZY | RTLD_NOLOAD);
    if (library == nullptr) continue;
    if (dlsym(library, "ggml_backend_dev_by_type") != nullptr) return library;
    dlclose(library);
  }
}

}  // namespace tilery::ggml
