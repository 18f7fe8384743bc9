// This machine's threads and GPUs, and targets.
#include "bindings/c/call.hpp"
#include "target/catalogue.hpp"
#include "tilery/gpu.hpp"

using namespace tilery;
using namespace tilery::c;

static_assert(TILERY_TARGET_ASCEND == static_cast<int>(TargetKind::ascend) &&
              TILERY_TARGET_CUDA == static_cast<int>(TargetKind::cuda));

TileryStatus tilery_set_num_threads(int64_t count) {
  return guarded("set_num_threads", [&](const Call&) { set_num_threads(count); });
}

int64_t tilery_num_threads() { return num_threads(); }
int64_t tilery_gpu_count() { return gpu_count(); }

TileryStatus tilery_check_gpu_inputs() {
  return guarded("check_gpu_inputs", [](const Call&) { check_gpu_inputs(); });
}

TileryStatus tilery_find_target(const char* name, TileryTarget** target) {
  return create("target", target,
                [&](const Call& call) { return find_target(call.text("name", name)); });
}

TileryStatus tilery_set_target_cores(TileryTarget* target, int64_t cores, int64_t vector_cores) {
  return guarded("target", [&](const Call& call) {
    Target changed = call.at("target", target).value;
    changed.cores = cores;
    changed.vector_cores = vector_cores;
    validate_target(changed, call);
    target->value = std::move(changed);
  });
}

TileryStatus tilery_set_target_memory(TileryTarget* target, const char* memory, int64_t bytes) {
  return guarded("target", [&](const Call& call) {
    Target changed = call.at("target", target).value;
    const auto found =
        std::ranges::find(changed.memories, call.text("memory", memory), &Memory::name);
    call.require(found != changed.memories.end(), "'", changed.name, "' has no memory '", memory,
                 "'");
    found->bytes = bytes;
    validate_target(changed, call);
    target->value = std::move(changed);
  });
}

void tilery_free_target(TileryTarget* target) { delete target; }

const char* tilery_target_name(int64_t index) {
  const char* name = nullptr;
  guarded("target", [&](const Call&) {
    static const std::vector<std::string> names = [] {
      std::vector<std::string> all = target_names();
      std::ranges::copy(gpu_target_names(), std::back_inserter(all));
      return all;
    }();
    if (index >= 0 && index < std::ssize(names)) name = names[index].c_str();
  });
  return name;
}

TileryStatus tilery_new_target(const TileryTargetInfo* info, TileryTarget** target) {
  return create("target", target, [&](const Call& call) {
    const TileryTargetInfo given = call.read("info", info);
    call.in_range("kind", given.kind, TILERY_TARGET_CPU, TILERY_TARGET_CUDA);
    call.in_range("num_memories", given.num_memories, 0, TILERY_MAX_MEMORIES);
    Target own{.name = std::string(call.text("name", given.name)),
               .kind = static_cast<TargetKind>(given.kind),
               .cores = given.cores,
               .vector_cores = given.vector_cores,
               .shared_cache_bytes = given.shared_cache_bytes,
               .system_workspace_bytes = given.system_workspace_bytes,
               .isa = given.isa != nullptr ? given.isa : "",
               .features = given.features,
               .core_family = given.core_family != nullptr ? given.core_family : ""};
    for (int64_t i = 0; i < given.num_memories; ++i) {
      own.memories.push_back({std::string(call.text("a memory's name", given.memory_names[i])),
                              given.memory_bytes[i]});
    }
    validate_target(own, call);
    return own;
  });
}

TileryStatus tilery_describe_target(const TileryTarget* target, TileryTargetInfo* info) {
  return guarded("describe_target", [&](const Call& call) {
    const Target& own = call.at("target", target).value;
    TileryTargetInfo found{};
    found.name = own.name.c_str();
    found.kind = static_cast<int64_t>(own.kind);
    found.cores = own.cores;
    found.vector_cores = own.vector_cores;
    for (const Memory& memory : own.memories) {
      found.memory_names[found.num_memories] = memory.name.c_str();
      found.memory_bytes[found.num_memories++] = memory.bytes;
    }
    found.shared_cache_bytes = own.shared_cache_bytes;
    found.system_workspace_bytes = own.system_workspace_bytes;
    found.isa = own.isa.c_str();
    found.features = own.features;
    found.core_family = own.core_family.c_str();
    call.write(info, found);
  });
}
