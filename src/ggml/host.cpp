#include "ggml/host.hpp"

#include <dlfcn.h>

#include <algorithm>
#include <cstdlib>
#include <span>
#include <sstream>

#include "tilery/error.hpp"

namespace tilery::ggml {
namespace {

template <class Function>
void look_up(void* library, const char* name, Function*& function) {
  function = reinterpret_cast<Function*>(dlsym(library, name));
  if (function == nullptr) throw Error(std::string("this ggml has no ") + name);
}

// 0.10 moved the entries of the tables that we change.
void check_version(void* library) {
  const char* (*version)() = nullptr;
  size_t (*tensor_overhead)() = nullptr;
  look_up(library, "ggml_version", version);
  look_up(library, "ggml_tensor_overhead", tensor_overhead);
  int major = 0;
  int minor = 0;
  char dot = 0;
  std::istringstream(version()) >> major >> dot >> minor;
  const bool is_known = major == 0 ? minor >= 10 && minor <= 25 : major == 1 && minor == 0;
  if (!is_known && std::getenv("TILERY_ANY_GGML") == nullptr) {
    throw Error(std::string("ggml is ") + version() +
                ", but the plug-in knows 0.10 to 0.25, and 1.0; TILERY_ANY_GGML=1 tries anyway");
  }
  if (tensor_overhead() != sizeof(Tensor) + kPoolEntryBytes)
    throw Error(std::string("ggml ") + version() + " lays out its tensors in another way");
}

}  // namespace

// NOLINTNEXTLINE(cppcoreguidelines-pro-type-member-init): each is looked up.
Host::Host(void* library) {
  check_version(library);
  look_up(library, "ggml_type_name", type_name);
  look_up(library, "ggml_nbytes", bytes_of);
  look_up(library, "ggml_graph_n_nodes", node_count);
  look_up(library, "ggml_graph_node", node);
  look_up(library, "ggml_backend_dev_by_type", find_device);
  look_up(library, "ggml_backend_dev_backend_reg", registry_of);
  look_up(library, "ggml_backend_cpu_buffer_type", cpu_buffer_type);
  look_up(library, "ggml_backend_buft_name", buffer_type_name);
  look_up(library, "ggml_backend_cpu_buffer_from_ptr", wrap_memory);
  look_up(library, "ggml_backend_buffer_get_type", type_of);
  look_up(library, "ggml_init", new_pool);
  look_up(library, "ggml_free", free_pool);
  look_up(library, "ggml_custom_4d", new_custom_node);

  const char* (*op_name)(Op) = nullptr;
  look_up(library, "ggml_op_name", op_name);
  // ggml does not say how many there are, but all of ours come before this one.
  const auto op_named = [&](std::string_view name) {
    for (Op op = 0; op_name(op) != std::string_view("CUSTOM"); ++op) {
      if (op_name(op) == name) return op;
    }
    throw Error("this ggml has no operator " + std::string(name));
  };
  leaf = op_named("NONE");
  copy = op_named("CPY");
  matmul = op_named("MUL_MAT");
  expert_matmul = op_named("MUL_MAT_ID");
  attention = op_named("FLASH_ATTN_EXT");
  views = {op_named("VIEW"), op_named("RESHAPE"), op_named("PERMUTE"), op_named("TRANSPOSE")};
}

std::string Host::name_of(Type type) const {
  std::string name = type_name(type);
  for (char& letter : name)
    letter = letter >= 'a' && letter <= 'z' ? static_cast<char>(letter - 'a' + 'A') : letter;
  return name;
}

const Host& host(void* library) {
  static const Host only(library);
  return only;
}

bool has_only_inputs(const Tensor& node, size_t count) {
  return std::ranges::all_of(std::span(node.inputs).subspan(count),
                             [](const Tensor* input) { return input == nullptr; });
}

}  // namespace tilery::ggml
