// Puts tilery into ggml's CPU device: a buffer type that llama.cpp tries for each weight, and a way
// into each graph before it is computed.
#include <cstdlib>
#include <map>
#include <mutex>

#include "ggml/find_library.hpp"
#include "ggml/graph.hpp"
#include "ggml/host.hpp"
#include "ggml/report.hpp"
#include "ggml/weights.hpp"

namespace tilery::ggml {
namespace {

constexpr const char* kListBufferTypes = "ggml_backend_dev_get_extra_bufts";

// The entries that were replaced, and what the new ones keep.
struct Attachment {
  Device stock_device{};
  Registry stock_registry{};
  std::vector<BufferType*> buffer_types;

  struct OfBackend {
    Backend stock{};
    GraphRunner runner;
  };
  std::mutex mutex;
  std::map<Backend*, OfBackend> backends;
};

// Never destroyed, since a program may free its back ends while it exits.
Attachment& attachment() {
  static auto* const only = new Attachment;
  return *only;
}

Attachment::OfBackend& state_of(Backend* backend) {
  const std::scoped_lock lock(attachment().mutex);
  return attachment().backends[backend];
}

Status compute(Backend* backend, Graph* graph) {
  Attachment::OfBackend& own = state_of(backend);
  return own.runner.compute(graph, [&] { return own.stock.compute(backend, graph); });
}

void free_backend(Backend* backend) {
  const auto stock_free = state_of(backend).stock.free;
  const std::scoped_lock lock(attachment().mutex);
  attachment().backends.erase(backend);
  stock_free(backend);
}

Backend* new_backend(Device* device, const char* options) {
  Backend* backend = attachment().stock_device.new_backend(device, options);
  if (backend == nullptr) return nullptr;
  state_of(backend).stock = *backend;
  backend->compute = compute;
  backend->free = free_backend;
  return backend;
}

// To place a weight, llama.cpp asks about a made-up node, which is in no graph and so has no name.
// A real node can always be computed, if need be by ggml from restored bytes.
bool supports_op(Device* device, const Tensor* node) {
  const bool is_offer =
      node->name[0] == 0 && std::ranges::any_of(node->inputs, [](const Tensor* input) {
        return input != nullptr && is_in_weights_buffer(*input) && input->data == nullptr;
      });
  if (!is_offer) return attachment().stock_device.supports_op(device, node);
  if (node->op != host().matmul && node->op != host().expert_matmul) return false;
  const bool is_taken = is_known_product(*node) && can_pack(*node->inputs[0]);
  Report::of_process().note_offer(*node->inputs[0], is_taken);
  return is_taken;
}

bool supports_buffer_type(Device* device, BufferType* type) {
  return type == weights_buffer_type() ||
         attachment().stock_device.supports_buffer_type(device, type);
}

void* find_function(Registry* registry, const char* name) {
  if (name != std::string_view(kListBufferTypes))
    return attachment().stock_registry.find_function(registry, name);
  return reinterpret_cast<void*>(+[](Device*) { return attachment().buffer_types.data(); });
}

// Ours comes before ggml's repacking, but after kernels that it has not been measured against.
std::vector<BufferType*> list_buffer_types(Device* device, Registry* registry) {
  using List = BufferType** (*)(Device*);
  const auto list = reinterpret_cast<List>(registry->find_function(registry, kListBufferTypes));
  std::vector<BufferType*> types;
  for (BufferType** type = list != nullptr ? list(device) : nullptr;
       type != nullptr && *type != nullptr; ++type)
    types.push_back(*type);
  const auto repacking = std::ranges::find_if(types, [](BufferType* type) {
    return host().buffer_type_name(type) == std::string_view("CPU_REPACK");
  });
  if (repacking != types.begin())
    Report::of_process().note_first_choice(host().buffer_type_name(types[0]));
  types.insert(repacking, weights_buffer_type());
  types.push_back(nullptr);
  return types;
}

// Returns the CPU's registry, or null if that is not loaded yet. Throws before it changes anything.
Registry* attach_once() {
  void* library = find_library();
  if (library == nullptr) throw Error("this process has no shared library of ggml");
  Device* device = host(library).find_device(kCpuDevice);
  if (device == nullptr) return nullptr;
  host_target();  // It refuses a bad TILERY_ISA.
  Registry* registry = host().registry_of(device);
  Attachment& own = attachment();
  own.buffer_types = list_buffer_types(device, registry);
  own.stock_device = *device;
  own.stock_registry = *registry;
  device->new_backend = new_backend;
  device->supports_op = supports_op;
  device->supports_buffer_type = supports_buffer_type;
  registry->find_function = find_function;
  return registry;
}

const Registry* attach() {
  static std::mutex mutex;
  static const Registry* attached = nullptr;
  static bool is_refused = false;
  const std::scoped_lock lock(mutex);
  try {
    if (attached == nullptr && !is_refused) attached = attach_once();
  } catch (const std::exception& error) {
    is_refused = true;
    Report::of_process().say_none(error.what());
  }
  return attached;
}

[[gnu::destructor]] void at_exit() { Report::of_process().note_exit(); }

}  // namespace
}  // namespace tilery::ggml

extern "C" {

[[gnu::visibility("default")]] void tilery_ggml_attach() { tilery::ggml::attach(); }

// For GGML_BACKEND_PATH and ggml_backend_load(). They want a registry, and get one with no device.
[[gnu::visibility("default")]] void* ggml_backend_init() {
  using tilery::ggml::Registry;
  const Registry* cpu = tilery::ggml::attach();
  if (cpu == nullptr) return nullptr;
  static Registry own{cpu->api_version,
                      [](Registry*) { return "tilery"; },
                      [](Registry*) { return size_t{0}; },
                      nullptr,
                      nullptr,
                      nullptr};
  return &own;
}
}
