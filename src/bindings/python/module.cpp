// tilery._core. Calls arrive as an operator's name and a dict of arguments; python/tilery/_ops
// gives them their signatures.
#include <nanobind/stl/string_view.h>

#include "base/elements.hpp"
#include "bindings/python/operators.hpp"
#include "tilery/tilery.h"
#include "version.hpp"

namespace tilery::python {
namespace {

std::vector<Operator>& operators() {
  static std::vector<Operator> added;
  return added;
}

}  // namespace

void add_operator(const Operator& op) { operators().push_back(op); }

const Operator& find_operator(std::string_view name) {
  for (const Operator& op : operators()) {
    if (op.name == name) return op;
  }
  std::vector<std::string> names{"custom"};
  for (const Operator& op : operators()) names.emplace_back(op.name);
  fail("plan: op is '", name, "', but must be ", one_of(names));
}

}  // namespace tilery::python

NB_MODULE(_core, module) {
  using namespace tilery;
  using namespace tilery::python;

  // The loader gives us whichever library of this name the process has already.
  require(std::string_view(tilery_version()) == TILERY_VERSION,
          "this process has loaded libtilery ", tilery_version(),
          ", but the Python package is version " TILERY_VERSION);

  nb::set_leak_warnings(false);  // They fire for any object that a daemon thread holds at exit.
  const nb::exception<Error> error(module, "Error", PyExc_ValueError);
  error.attr("__module__") = "tilery";
  error.attr("__doc__") = "Every refusal. The text names the operator, the value and the rule.";
  nb::register_exception_translator(
      [](const std::exception_ptr& thrown, void* type) {
        try {
          std::rethrow_exception(thrown);
        } catch (const std::bad_alloc&) {
          PyErr_SetString(static_cast<PyObject*>(type),
                          "memory: cannot allocate what the call needs");
        }
      },
      error.ptr());
  module.attr("version") = TILERY_VERSION;

  bind_plans(module);
  bind_plan_pickles(module);
  bind_targets(module);
  bind_ascend(module);
  bind_ascend_operands(module);
  bind_ceilings(module);
#define TILERY_BIND(op) bind_##op(module);
  TILERY_EACH_OPERATOR(TILERY_BIND)
  bind_lut_moe();

  module.def("run", [](std::string_view name, nb::handle arguments) {
    const Operator& op = find_operator(name);
    Call call(Checks(name, op.devices), arguments);
    return op.run(call);
  });
  module.def("reference", [](std::string_view name, nb::handle arguments, int64_t step) {
    Call call(Checks(name), arguments);
    call.checks().in_range("step", step, 1, kInt32Max);
    const auto reference = find_operator(name).reference;
    call.checks().require(reference != nullptr, "there is no reference for it");
    return until_interrupted([&] { return reference(call, step); });
  });
  module.def("require_readable", [](std::string_view op, std::string_view name, nb::handle array) {
    require_readable(Checks(op), name, array);
  });
  module.def("advise_huge_pages", [](nb::handle arguments) {
    Call call(Checks("advise_huge_pages"), arguments);
    const MutableTensorView bytes = call.view("array", call.get("array"), true);
    advise_huge_pages(bytes.data, element_count(bytes.shape));
  });
  module.def("plan", [](std::string_view name, nb::handle arguments) {
    const Fields problem(Checks(name), arguments);
    return find_operator(name).plan(problem, read_target(problem));
  });
}
