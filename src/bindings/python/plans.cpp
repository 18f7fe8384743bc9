// Plans to and from their JSON form, which docs/plans.md defines.
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include <cmath>

#include "bindings/python/operators.hpp"
#include "plan/geometry.hpp"
#include "plan/memory_use.hpp"

namespace tilery::python {
namespace {

constexpr int64_t kFormat = 1;
constexpr Checks kChecks("check");

Point read_point(const Fields& fields, const char* name, size_t rank) {
  const std::vector<int64_t> values = fields.integers(name, rank, "one integer for each axis");
  Point point{};
  std::copy(values.begin(), values.end(), point.begin());
  return point;
}

Space read_custom_space(const Fields& plan) {
  const size_t rank = plan.integers("extent").size();
  kChecks.in_range("the number of axes", static_cast<int64_t>(rank), 1, kMaxAxes);
  const std::vector<std::string> names = plan.texts("axes");
  if (plan.has("axes") && names.size() != rank) {
    plan.refuse("axes", plan.get("axes"), "one name for each length in extent");
  }
  std::vector<Axis> axes;
  for (size_t i = 0; i < rank; ++i) axes.push_back({names.empty() ? concat("axis", i) : names[i]});
  for (const std::string& name : plan.texts("reduced")) {
    const auto named = [&](const Axis& axis) { return axis.name == name; };
    kChecks.require(std::count_if(axes.begin(), axes.end(), named) == 1, "reduced names '", name,
                    "', but that must be the name of exactly one axis");
    std::find_if(axes.begin(), axes.end(), named)->reduced = true;
  }
  return dense_space(std::move(axes), read_point(plan, "extent", rank));
}

// A built-in operator works out its space from the problem, so a plan cannot vouch for itself.
Space read_space(const Fields& plan, const std::string& op) {
  Space space =
      op == "custom" ? read_custom_space(plan) : find_operator(op).space(plan.nested("problem"));
  std::vector<std::string> names;
  for (const Axis& axis : space.axes) names.push_back(axis.name);
  if (plan.has("axes") && plan.texts("axes") != names) {
    plan.refuse("axes", plan.get("axes"), concat("those of ", op));
  }
  if (plan.has("align") && nb::isinstance<nb::dict>(plan.get("align"))) {
    const Fields align = plan.nested("align");
    align.allow_only(names);
    for (Axis& axis : space.axes) axis.align = align.integer(axis.name.c_str(), 1);
  } else if (plan.has("align")) {
    const Point align = read_point(plan, "align", names.size());
    for (size_t i = 0; i < names.size(); ++i) space.axes[i].align = align[i];
  }
  return space;
}

std::vector<Tile> read_tiles(const Fields& plan, size_t rank) {
  plan.get("tiles");
  const nb::list list = plan.list("tiles");
  kChecks.in_range("the number of tiles", static_cast<int64_t>(list.size()), 0, kMaxCheckedTiles);
  std::vector<Tile> tiles;
  tiles.reserve(list.size());
  for (const nb::handle item : list) {
    const Fields tile(kChecks, item, concat("tiles[", tiles.size(), "]"));
    const Box box{read_point(tile, "begin", rank), read_point(tile, "end", rank)};
    const std::optional<double> cost = tile.number("cost");
    if (cost && !(std::abs(*cost) < 1e300)) tile.refuse("cost", tile.get("cost"), "finite");
    tiles.push_back(
        {tile.integer("core"), box, cost ? *cost : volume(box, static_cast<int>(rank))});
  }
  return tiles;
}

// An author's own plan may use these keys for something else, such as a convolution's size.
void read_kernels(const Fields& plan, Tiling& tiling) {
  if (!plan.has("kernel") || !nb::isinstance<nb::str>(plan.get("kernel"))) return;
  tiling.kernel = plan.text("kernel");
  if (tiling.op != "custom") tiling.other_kernels = plan.texts("other_kernels");
}

nb::list describe(const Point& point, const Space& space) {
  return to_python(std::span(point).first(space.axes.size()));
}

// Names come from users' files, and must not reach a terminal as commands.
nb::object printable(const std::string& text) {
  nb::object own = to_python(text);
  if (nb::cast<bool>(own.attr("isprintable")())) return own;
  return own.attr("encode")("unicode_escape").attr("decode")();
}

std::vector<Finding> check_plan_or_dict(nb::handle plan) {
  const bool is_ours = nb::isinstance<Plan>(plan);
  const Tiling tiling = is_ours ? nb::cast<const Plan&>(plan).tiling() : read_tiling(plan);
  std::vector<Finding> findings;
  if (!is_ours) findings = remark_on_keys(plan).findings;
  std::ranges::move(without_gil([&] { return check(tiling); }), std::back_inserter(findings));
  return findings;
}

// For torch.compile, which reads this kind of attribute afresh for each call, but cannot trace a
// method or a property of nanobind's. Lengths are arrays, which it does not take for constants.
PyObject* problem_for_tracing(PyObject* self, void* /*closure*/) {
  try {
    const Plan& plan = nb::cast<const Plan&>(nb::handle(self));
    const nb::dict problem = find_operator(plan.tiling().op).describe(plan);
    const nb::object as_array = nb::module_::import_("numpy").attr("asarray");
    nb::dict result;
    for (const auto [name, value] : problem) {
      const bool is_lengths = is_list(value) && !name.equal(nb::str("window"));
      result[name] = is_lengths ? as_array(value, "int64") : nb::borrow(value);
    }
    return result.release().ptr();
  } catch (const std::exception& error) {
    PyErr_SetString(PyExc_RuntimeError, error.what());
    return nullptr;
  }
}

PyGetSetDef plan_attributes[]{{"_problem", problem_for_tracing, nullptr, nullptr, nullptr}, {}};
const PyType_Slot kPlanSlots[]{{Py_tp_getset, plan_attributes}, {}};

}  // namespace

Tiling read_tiling(nb::handle dict) {
  if (!nb::isinstance<nb::dict>(dict)) {
    Fields(kChecks, nb::dict()).refuse("the plan", dict, "a tilery.Plan or a dict");
  }
  const Fields plan(kChecks, dict);
  const int64_t format = plan.integer("format", kFormat);
  kChecks.require(format == kFormat, "format is ", format, ", but this release reads format ",
                  kFormat);
  Tiling tiling{.op = plan.text("op"), .target = read_target(plan), .space = {}};
  tiling.cores = plan.integer("cores", greater(tiling.target.cores, tiling.target.vector_cores));
  tiling.space = read_space(plan, tiling.op);
  tiling.merged = plan.flag("merged");
  read_kernels(plan, tiling);
  tiling.merge_bytes = plan.integer("merge_bytes", 0);
  if (plan.has("block")) tiling.block = read_point(plan, "block", tiling.space.axes.size());
  for (const nb::handle item : plan.list("buffers")) {
    const Fields buffer(kChecks, item, concat("buffers[", tiling.buffers.size(), "]"));
    tiling.buffers.push_back({buffer.text("memory"),
                              buffer.has("name") ? buffer.text("name") : "buffer",
                              buffer.integer("bytes"), buffer.integer("copies", 1)});
  }
  tiling.workspace_bytes = plan.integer("workspace_bytes", 0);
  tiling.tiles = read_tiles(plan, tiling.space.axes.size());
  return tiling;
}

nb::dict describe(const Tiling& tiling, const nb::dict& problem) {
  nb::list axes;
  nb::list reduced;
  nb::list align;
  for (const Axis& axis : tiling.space.axes) {
    axes.append(axis.name);
    align.append(axis.align);
    if (axis.reduced) reduced.append(axis.name);
  }
  nb::list buffers;
  for (const Buffer& buffer : tiling.buffers) {
    nb::dict item;
    item["memory"] = buffer.memory;
    item["name"] = buffer.name;
    item["bytes"] = buffer.bytes;
    item["copies"] = buffer.copies;
    buffers.append(item);
  }
  nb::list tiles;
  for (const Tile& tile : tiling.tiles) {
    nb::dict item;
    item["core"] = tile.core;
    item["begin"] = describe(tile.box.begin, tiling.space);
    item["end"] = describe(tile.box.end, tiling.space);
    item["cost"] = tile.cost;
    tiles.append(item);
  }
  nb::dict dict;
  dict["format"] = kFormat;
  dict["op"] = tiling.op;
  dict["target"] = describe(tiling.target);
  dict["problem"] = problem;
  if (!tiling.kernel.empty()) {
    dict["kernel"] = to_python(tiling.kernel);
    dict["other_kernels"] = tiling.other_kernels;
  }
  dict["cores"] = tiling.cores;
  dict["axes"] = axes;
  if (tiling.space.regions.size() == 1 && !tiling.space.regions.front().band)
    dict["extent"] = describe(tiling.space.regions.front().box.end, tiling.space);
  dict["reduced"] = reduced;
  dict["merged"] = tiling.merged;
  dict["merge_bytes"] = tiling.merge_bytes;
  dict["align"] = align;
  dict["block"] = describe(tiling.block, tiling.space);
  dict["buffers"] = buffers;
  dict["workspace_bytes"] = tiling.workspace_bytes;
  dict["tiles"] = tiles;
  return dict;
}

nb::list describe(const std::vector<Finding>& findings) {
  nb::list list;
  for (const Finding& finding : findings) list.append(finding);
  return list;
}

void bind_plans(nb::module_& module) {
  nb::class_<Plan>(module, "Plan",
                   "How a problem is cut into tiles, and which core does each.\n"
                   "\n"
                   "The `plan_*` calls make one. Pass it to its operator as `plan=`, or\n"
                   "to `check`. It can be pickled, and shared between threads.",
                   nb::type_slots(kPlanSlots))
      .def_prop_ro("workspace_bytes", &Plan::workspace_bytes,
                   "The bytes of main memory that a run needs as scratch space.")
      .def(
          "to_dict",
          [](const Plan& plan) {
            return describe(plan.tiling(), find_operator(plan.tiling().op).describe(plan));
          },
          "Returns the plan's JSON form, as a dict that `check` also takes.")
      .def("__repr__", [](const Plan& plan) {
        const Tiling& tiling = plan.tiling();
        return printable(concat("<tilery.Plan for ", tiling.op, " on ", tiling.target.name, ": ",
                                tiling.tiles.size(), " tiles, ", tiling.cores, " cores>"));
      });

  nb::class_<Finding>(module, "Finding",
                      "One thing that is wrong with a plan, as `check` reports it.")
      .def_prop_ro(
          "kind", [](const Finding& finding) { return name_of(finding.kind); },
          "One of `gap`, `overlap`, `out_of_range`, `overflow`, `misaligned`, `race` and "
          "`invalid`.")
      .def_ro("message", &Finding::message, "What is wrong, and where.")
      .def("__repr__", [](const Finding& finding) {
        return printable(concat(name_of(finding.kind), ": ", finding.message));
      });

  // The same plan with every default filled in.
  module.def(
      "complete_plan",
      [](nb::handle plan) {
        const Tiling tiling = read_tiling(plan);
        const Fields fields(kChecks, plan);
        return describe(tiling,
                        fields.has("problem") ? fields.nested("problem").dict() : nb::dict());
      },
      nb::arg("plan").none());

  module.def("core_loads", [](nb::handle plan) { return core_loads(read_tiling(plan)); });

  module.def("memory_use", [](nb::handle plan) {
    const Tiling tiling = read_tiling(plan);
    nb::dict bytes;
    for (const Buffer& buffer : tiling.buffers) {
      const nb::str memory = to_python(buffer.memory);
      if (!bytes.contains(memory))
        bytes[memory] = bytes_needed(tiling.buffers, buffer.memory, tiling.target);
    }
    return bytes;
  });

  module.def("plan_advice", [](nb::handle plan) { return remark_on_keys(plan).advice; });

  module.def("replay", [](nb::handle plan) {
    const Tiling tiling = read_tiling(plan);
    require(tiling.op != "custom", "replay: a custom operator has no reference to compare with");
    const ReplayResult result = until_interrupted([&] {
      return find_operator(tiling.op).replay(Fields(Checks("replay"), plan).nested("problem"),
                                             tiling);
    });
    nb::dict dict;
    dict["ok"] = result.wrong == 0 && result.stray_tiles == 0;
    dict["elements"] = result.elements;
    dict["wrong"] = result.wrong;
    dict["first_wrong"] = result.first_wrong;
    dict["stray_tiles"] = result.stray_tiles;
    return dict;
  });

  module.def(
      "check", [](nb::handle plan) { return describe(check_plan_or_dict(plan)); },
      nb::arg("plan").none());
}

}  // namespace tilery::python
