// Plans and findings in pickles. A plan travels as its JSON form, and is made again from that.
#include <nanobind/stl/string.h>

#include "bindings/python/operators.hpp"

namespace tilery::python {
namespace {

void restore_plan(Plan& self, nb::handle state) {
  const Tiling tiling = read_tiling(state);
  const Operator& op = find_operator(tiling.op);
  const Fields problem = Fields(Checks(op.name), state).nested("problem");
  new (&self)
      Plan(op.restore != nullptr ? op.restore(problem, tiling) : op.plan(problem, tiling.target));
}

nb::tuple state_of_finding(const Finding& finding) {
  return nb::make_tuple(static_cast<int>(finding.kind), finding.message);
}

void restore_finding(Finding& self, const nb::tuple& state) {
  const auto kind = nb::cast<int64_t>(state[0]);
  Checks("Finding").in_range("the kind", kind, 0, static_cast<int64_t>(FindingKind::invalid));
  new (&self) Finding{static_cast<FindingKind>(kind), nb::cast<std::string>(state[1])};
}

template <class Get, class Set>
void make_picklable(nb::handle type, const Get& get_state, const Set& set_state) {
  type.attr("__module__") = "tilery";  // What pickles name.
  nb::cpp_function_def(get_state, nb::scope(type), nb::name("__getstate__"), nb::is_method());
  nb::cpp_function_def(set_state, nb::scope(type), nb::name("__setstate__"), nb::is_method());
}

}  // namespace

void bind_plan_pickles(nb::module_& module) {
  make_picklable(
      module.attr("Plan"), [](nb::handle plan) { return plan.attr("to_dict")(); }, &restore_plan);
  make_picklable(module.attr("Finding"), &state_of_finding, &restore_finding);
}

}  // namespace tilery::python
