// What the Python module needs to know of an operator. Each file in ops/ supplies it.
#pragma once

#include "bindings/python/call.hpp"
#include "operator_list.hpp"
#include "plan/replay.hpp"

namespace tilery::python {

struct Operator {
  std::string_view name;
  Devices devices = Devices::cpu_or_gpu;
  nb::object (*run)(Call& call);
  // Takes the same arguments. Large results may be sampled: every `step`-th row is written.
  nb::object (*reference)(Call& call, int64_t step);  // Null if the benchmark needs none.
  Plan (*plan)(const Fields& problem, const Target& target);
  // The "problem" of a plan's JSON form, and the work that such a problem asks for.
  nb::dict (*describe)(const Plan& plan);
  Space (*space)(const Fields& problem);
  ReplayResult (*replay)(const Fields& problem, const Tiling& tiling);
  // For a pickle, if `plan` needs more than what `describe` gives.
  Plan (*restore)(const Fields& problem, const Tiling& tiling) = nullptr;
};

void add_operator(const Operator& op);
const Operator& find_operator(std::string_view name);

#define TILERY_DECLARE(op) void bind_##op(nb::module_& module);
TILERY_EACH_OPERATOR(TILERY_DECLARE)
void bind_lut_moe();  // The matmul's calls on experts.

// The parts of the module that belong to no operator.
void bind_plans(nb::module_& module);
void bind_plan_pickles(nb::module_& module);
void bind_targets(nb::module_& module);
void bind_ascend(nb::module_& module);
void bind_ascend_operands(nb::module_& module);
void bind_ceilings(nb::module_& module);

// A catalogue name, or a dict of numbers.
Target read_target(const Fields& fields);
nb::dict describe(const Target& target);

// A plan's JSON form.
Tiling read_tiling(nb::handle dict);
nb::dict describe(const Tiling& tiling, const nb::dict& problem);
nb::list describe(const std::vector<Finding>& findings);

// What read_tiling passed over: misspelt keys are findings, and other unknown ones get advice.
struct KeyRemarks {
  std::vector<Finding> findings;
  std::vector<std::string> advice;
};
KeyRemarks remark_on_keys(nb::handle dict);

}  // namespace tilery::python
