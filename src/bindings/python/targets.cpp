// Targets as dicts, and this machine's threads and instruction sets.
#include <nanobind/stl/string_view.h>

#include "bindings/python/operators.hpp"
#include "ops/kernels.hpp"
#include "target/catalogue.hpp"
#include "target/isa.hpp"

namespace tilery::python {
namespace {

constexpr std::array kMemoryNames{"ub", "l1", "l0a", "l0b", "l0c", "l2", "shared", "registers"};
constexpr std::array kKindNames{"cpu", "ascend", "cuda"};  // In the order of the enum.

void read_memories(const Fields& fields, Target& target) {
  for (const char* name : kMemoryNames) {
    const std::string key = concat(name, "_bytes");
    if (!fields.has(key.c_str())) continue;
    std::erase_if(target.memories, [&](const Memory& memory) { return memory.name == name; });
    target.memories.push_back({name, fields.integer(key.c_str())});
  }
}

// Whichever of `isa` and `features` is given decides the other.
void read_features(const Fields& fields, Target& target) {
  if (fields.has("core_family")) target.core_family = fields.text("core_family");
  if (fields.has("features")) {
    target.features = 0;
    for (const std::string& name : fields.texts("features")) {
      if (feature_named(name) == 0) {
        std::vector<std::string> known(std::size(kFeatures));
        std::ranges::transform(kFeatures, known.begin(), &Feature::name);
        fields.checks().fail("the target's features hold '", name, "', but each must be ",
                             one_of(known));
      }
      target.features |= feature_named(name);
    }
    target.isa = name_of(best_isa_with(target.features));
  }
  if (fields.has("isa") && fields.text("isa") != target.isa) {
    target.isa = fields.text("isa");
    target.features = 0;
  }
}

// For each group of calls, the names of those that this machine runs.
nb::dict runnable_kernels() {
  nb::dict all;
  for (const KernelList& list : ops::all_kernel_lists()) {
    nb::list names;
    for (const Kernel* kernel : list.kernels) {
      const bool runs = kernel->kind == TargetKind::cpu
                            ? facts_of(kernel->isa).built && runs_with(*kernel, cpu_features())
                            : kernel->kind == TargetKind::cuda && gpu_count() > 0;
      if (runs) names.append(to_python(kernel->name()));
    }
    all[to_python(list.calls)] = names;
  }
  return all;
}

nb::list kernels_run_by(nb::handle function) {
  const KernelLog log;
  function();
  nb::list names;
  for (const Kernel* kernel : log.kernels()) names.append(to_python(kernel->name()));
  return names;
}

// Numbers that are left out are those of the catalogue's entry of that name, if it has one.
Target read_target_numbers(const Fields& fields) {
  fields.allow_only({"name", "soc", "kind", "cores", "cube_cores", "vector_cores", "ub_bytes",
                     "l1_bytes", "l0a_bytes", "l0b_bytes", "l0c_bytes", "l2_bytes", "shared_bytes",
                     "registers_bytes", "shared_cache_bytes", "system_workspace_bytes", "isa",
                     "features", "core_family"});
  const char* name_key = fields.has("name") ? "name" : "soc";
  const char* cores_key = fields.has("cores") ? "cores" : "cube_cores";
  const std::string name = fields.has(name_key) ? fields.text(name_key) : "custom";
  const bool own_numbers = fields.has(cores_key) || fields.has("vector_cores");
  Target target{
      .name = name, .kind = TargetKind::ascend, .system_workspace_bytes = kSystemWorkspaceBytes};
  if (!own_numbers || known_target(name)) {
    fields.checks().require(fields.has(name_key),
                            "target needs a catalogue name, or cube_cores or vector_cores");
    target = find_target(name);
  } else {
    // One count stands for both, which would be wrong for most families.
    if (!fields.has(cores_key) || !fields.has("vector_cores")) refuse_family(name);
    target.cores = fields.integer("vector_cores", 0);
    target.vector_cores = fields.integer(cores_key, 0);
  }
  if (fields.has("kind")) {
    const auto* kind = std::ranges::find(kKindNames, fields.text("kind"));
    if (kind == kKindNames.end())
      fields.refuse("kind", fields.get("kind"), "'cpu', 'cuda' or 'ascend'");
    target.kind = static_cast<TargetKind>(kind - kKindNames.begin());
  }
  target.cores = fields.integer(cores_key, target.cores);
  target.vector_cores = fields.integer(
      "vector_cores", target.kind != TargetKind::ascend ? target.cores : target.vector_cores);
  read_memories(fields, target);
  target.shared_cache_bytes = fields.integer("shared_cache_bytes", target.shared_cache_bytes);
  target.system_workspace_bytes =
      fields.integer("system_workspace_bytes", target.system_workspace_bytes);
  read_features(fields, target);
  validate_target(target, fields.checks());
  return target;
}

}  // namespace

Target read_target(const Fields& fields) {
  follow_torch_threads();
  const nb::handle target = fields.get("target");
  if (nb::isinstance<nb::dict>(target)) return read_target_numbers(fields.nested("target"));
  if (!nb::isinstance<nb::str>(target)) fields.refuse("target", target, "a name or a dict");
  return find_target(fields.text("target"));
}

nb::dict describe(const Target& target) {
  const bool ascend = target.kind == TargetKind::ascend;
  nb::dict dict;
  dict["name"] = to_python(target.name);
  dict["kind"] = kKindNames.at(static_cast<size_t>(target.kind));
  dict[ascend ? "cube_cores" : "cores"] = target.cores;
  if (ascend) dict["vector_cores"] = target.vector_cores;
  for (const Memory& memory : target.memories)
    dict[to_python(memory.name + "_bytes")] = memory.bytes;
  dict["shared_cache_bytes"] = target.shared_cache_bytes;
  if (!ascend) {
    dict["isa"] = to_python(target.isa);
  } else {
    dict["system_workspace_bytes"] = target.system_workspace_bytes;
  }
  if (target.kind != TargetKind::cpu) return dict;
  nb::list features;
  for (const Feature& feature : kFeatures) {
    if (has_all(target.features, feature_named(feature.name))) features.append(feature.name);
  }
  if (target.features != 0) dict["features"] = features;
  dict["core_family"] = to_python(target.core_family);
  return dict;
}

void bind_targets(nb::module_& module) {
  module.def("targets", [] {
    nb::list targets;
    for (const std::string& name : target_names()) targets.append(describe(find_target(name)));
    return targets;
  });
  module.def("gpu_targets", [] {
    nb::list targets;
    for (const std::string& name : gpu_target_names()) targets.append(describe(find_target(name)));
    return targets;
  });
  module.def("gpu_count", &gpu_count,
             "Returns how many GPUs tilery can use.\n"
             "\n"
             "That is 0 if it was built without CUDA, or if the host has no driver.");
  module.def("check_gpu_inputs", &check_gpu_inputs,
             "Reports a bad value that a GPU's kernel has met.\n"
             "\n"
             "It does not wait for the device, so synchronise first to be sure.\n"
             "\n"
             "Raises:\n"
             "    Error: If a kernel has met one, such as a page id out of range,\n"
             "        since the last call on a GPU.");
  module.def("platform_target", [](nb::handle numbers) {
    const Fields fields(Checks("target"), numbers);
    Target raw;
    read_memories(fields, raw);
    return describe(ascend_target({fields.text("name"), fields.text("family"),
                                   fields.integer("cube_cores"), fields.integer("vector_cores"),
                                   raw.memories, fields.integer("shared_cache_bytes", 0)}));
  });
  module.def("complete_target", [](nb::handle arguments) {
    return describe(read_target(Fields(Checks("target"), arguments)));
  });
  module.def("runnable_kernels", runnable_kernels);
  module.def("kernels_run_by", kernels_run_by);
  module.def("supported_isas", [] {
    nb::list names;
    for (const Isa isa : supported_isas()) names.append(name_of(isa));
    return names;
  });
  module.def("active_isa", [] { return name_of(active_isa()); });
  module.def("force_isa", [](std::string_view name) { force_isa(supported_isa_named(name)); });
  module.def("num_threads", [] {
    follow_torch_threads();
    return num_threads();
  });
  module.def("set_num_threads", [](nb::handle arguments) {
    set_num_threads(Fields(Checks("set_num_threads"), arguments).integer("n"));
  });
}

}  // namespace tilery::python
